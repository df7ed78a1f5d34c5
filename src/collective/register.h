#ifndef PDVI_COLLECTIVE_REGISTER_H
#define PDVI_COLLECTIVE_REGISTER_H

#include <pardev/context.h>

pdv_error *pdvi_collectives_register(pdv_context *context);

#endif
