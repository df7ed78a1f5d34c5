/* Which sanitizer this is compiled with, as 0 or 1. GCC and Clang say so in different ways. */
#ifndef PDVI_BASE_SANITIZER_H
#define PDVI_BASE_SANITIZER_H

#ifdef __has_feature
#define PDVI_HAS_FEATURE(name) __has_feature(name)
#else
#define PDVI_HAS_FEATURE(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || PDVI_HAS_FEATURE(address_sanitizer)
#define PDVI_ADDRESS_SANITIZER 1
#else
#define PDVI_ADDRESS_SANITIZER 0
#endif

#if defined(__SANITIZE_THREAD__) || PDVI_HAS_FEATURE(thread_sanitizer)
#define PDVI_THREAD_SANITIZER 1
#else
#define PDVI_THREAD_SANITIZER 0
#endif

#endif
