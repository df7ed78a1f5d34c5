/* Counts the library's host memory, in a program that is linked with --wrap=posix_memalign and
 * --wrap=pdvi_free. */
#ifndef TESTS_STRESS_HELD_MEMORY_H
#define TESTS_STRESS_HELD_MEMORY_H

long held_bytes(void);

/* The most RAM that the whole process has had. */
long peak_resident_bytes(void);

#endif
