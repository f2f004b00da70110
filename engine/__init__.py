"""The layers between the grammars and the interfaces. Each imports only those below it."""
