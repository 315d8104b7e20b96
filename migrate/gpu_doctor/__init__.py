"""`flowmigrate doctor --gpu`. `report` runs in the command itself, and the rest in its children, which import flowshim."""
