/* The subcommands. Each gets the arguments from its own name on, and returns the exit status. */
#ifndef TOOL_COMMANDS_H
#define TOOL_COMMANDS_H

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

int devices_command(int argc, char **argv);
int ops_command(int argc, char **argv);
int check_command(int argc, char **argv);
int inspect_command(int argc, char **argv);
int bench_command(int argc, char **argv);
int worker_command(int argc, char **argv);

#endif
