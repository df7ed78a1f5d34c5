/* State that a higher layer keeps with a context or a device. Its type starts with this. */
#ifndef PDVI_RUNTIME_EXTENSION_H
#define PDVI_RUNTIME_EXTENSION_H

typedef struct pdvi_extension {
  void (*destroy)(struct pdvi_extension *self);
  /* For one that lasts as long as its context: lets go of what would keep that alive. */
  void (*close)(struct pdvi_extension *self);
} pdvi_extension;

static inline void pdvi_extension_destroy(pdvi_extension *extension) {
  if (extension) extension->destroy(extension);
}

static inline void pdvi_extension_close(pdvi_extension *extension) {
  if (extension) extension->close(extension);
}

#endif
