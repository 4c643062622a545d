"""One module for each format. `formats.sets` names their entry points, and `choice` picks one."""
