"""How many real tasks Treadle solves, against one direct call, ReAct and Plan-then-Execute."""
