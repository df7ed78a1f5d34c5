/* The opaque objects, limits and dtypes that every other header uses. */
#ifndef PARDEV_TYPES_H
#define PARDEV_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PDV_API __attribute__((visibility("default")))
#define PDV_MUST_USE __attribute__((warn_unused_result))

#ifdef __cplusplus
#define PDV_BEGIN_DECLS extern "C" {
#define PDV_END_DECLS }
#else
#define PDV_BEGIN_DECLS
#define PDV_END_DECLS
#endif

PDV_BEGIN_DECLS

#define PDV_VERSION "0.1.0"

enum { PDV_MAX_RANK = 8, PDV_MAX_REPLICAS = 1024, PDV_MAX_NESTING = 16 };

typedef struct pdv_call pdv_call;
typedef struct pdv_context pdv_context;
typedef struct pdv_device pdv_device;
typedef struct pdv_error pdv_error;
typedef struct pdv_executor pdv_executor;
typedef struct pdv_scope pdv_scope;
typedef struct pdv_tensor pdv_tensor;

/* A bool is one byte, and any value but zero is true. */
typedef enum pdv_dtype {
  PDV_NO_DTYPE = 0,
  PDV_BOOL = 1,
  PDV_INT8 = 2,
  PDV_INT16 = 3,
  PDV_INT32 = 4,
  PDV_INT64 = 5,
  PDV_UINT8 = 6,
  PDV_UINT16 = 7,
  PDV_UINT32 = 8,
  PDV_UINT64 = 9,
  PDV_FLOAT16 = 10,
  PDV_BFLOAT16 = 11,
  PDV_FLOAT32 = 12,
  PDV_FLOAT64 = 13
} pdv_dtype;

/* Sets of dtypes, one bit each. */
#define PDV_DTYPE_BIT(dtype) (1U << (dtype))
#define PDV_SIGNED_DTYPES 0x003CU
#define PDV_UNSIGNED_DTYPES 0x03C0U
#define PDV_FLOAT_DTYPES 0x3C00U
#define PDV_INTEGER_DTYPES (PDV_SIGNED_DTYPES | PDV_UNSIGNED_DTYPES)
#define PDV_NUMBER_DTYPES (PDV_INTEGER_DTYPES | PDV_FLOAT_DTYPES)

/* Told that the library no longer needs what `arg` stands for. It may run on any thread. */
typedef void pdv_release_fn(void *arg);

/* The version of the library that is running; a static string. */
PDV_API const char *pdv_version(void);

/* Frees a text that the library returned. NULL is allowed. */
PDV_API void pdv_text_free(char *text);

/* "float32" and so on, as a static string; "unknown" for what is no dtype. */
PDV_API const char *pdv_dtype_name(pdv_dtype dtype);

/* PDV_NO_DTYPE if no dtype has that name. */
PDV_API pdv_dtype pdv_dtype_from_name(const char *name);

/* Bytes an element; 0 for what is no dtype. */
PDV_API size_t pdv_dtype_size(pdv_dtype dtype);

PDV_END_DECLS

#endif
