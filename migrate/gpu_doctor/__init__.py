"""`flowmigrate doctor --gpu`. `report` runs in the command, and the rest in children that import flowshim."""
