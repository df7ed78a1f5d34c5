/* State that a higher layer keeps with a context or a device. Its type starts with this. */
#ifndef PDVI_RUNTIME_EXTENSION_H
#define PDVI_RUNTIME_EXTENSION_H

typedef struct pdvi_extension {
  void (*destroy)(struct pdvi_extension *self);
  /* For one that lasts as long as its context: lets go of what would keep that alive. */
  void (*close)(struct pdvi_extension *self);
  /* Optional: lets go of what it keeps only for speed, which may hold a removed device. */
  void (*clear_caches)(struct pdvi_extension *self);
} pdvi_extension;

static inline void pdvi_extension_destroy(pdvi_extension *extension) {
  if (extension) extension->destroy(extension);
}

static inline void pdvi_extension_close(pdvi_extension *extension) {
  if (extension) extension->close(extension);
}

static inline void pdvi_extension_clear_caches(pdvi_extension *extension) {
  if (extension && extension->clear_caches) extension->clear_caches(extension);
}

#endif
