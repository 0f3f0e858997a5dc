/* Debian builds NCCL against glibc 2.38 or later, which renamed these functions. An older host needs the new names. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#if !__GLIBC_PREREQ(2, 38)
long __isoc23_strtol(const char *s, char **end, int base) { return strtol(s, end, base); }

long long __isoc23_strtoll(const char *s, char **end, int base) { return strtoll(s, end, base); }

unsigned long __isoc23_strtoul(const char *s, char **end, int base) { return strtoul(s, end, base); }

unsigned long long __isoc23_strtoull(const char *s, char **end, int base) { return strtoull(s, end, base); }

int __isoc23_sscanf(const char *s, const char *form, ...) {
    va_list v;
    va_start(v, form);
    int n = vsscanf(s, form, v);
    va_end(v);
    return n;
}

int __isoc23_fscanf(FILE *f, const char *form, ...) {
    va_list v;
    va_start(v, form);
    int n = vfscanf(f, form, v);
    va_end(v);
    return n;
}
#endif
