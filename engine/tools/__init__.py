"""What a run can call by name: Python functions, MCP servers, the code tester and routines."""
