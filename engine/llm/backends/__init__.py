"""The engines, behind one protocol. Each imports its library only when it is chosen."""
