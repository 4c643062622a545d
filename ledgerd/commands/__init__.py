"""The commands. Each module has the options, the work and the text of one."""
