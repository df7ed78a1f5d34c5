/* What every family's host side uses to launch its kernels. */
#ifndef PDVI_CUDA_OPS_LAUNCH_H
#define PDVI_CUDA_OPS_LAUNCH_H

#include <pardev/cuda.h>

#include "cuda/ops/layout.h"

extern const char pdvi_chain_image[], pdvi_copy_image[], pdvi_index_image[], pdvi_make_image[],
    pdvi_map_image[], pdvi_matmul_image[], pdvi_reduce_image[], pdvi_rows_image[],
    pdvi_state_image[];

/* Launches at least `threads` threads on the call's stream, in whole blocks of PDVI_BLOCK or else
 * in one block of whole warps. With none it does nothing. */
pdv_error *pdvi_launch_threads(pdv_call *call, const void *image, const char *name, int64_t threads,
                               const void *argument);

static inline pdv_error *pdvi_launch_tiling(pdv_call *call, const void *image, const char *name,
                                            const pdvi_tiling *tiling, int quads_a_thread,
                                            const void *argument) {
  return pdvi_launch_threads(call, image, name, pdvi_divide_up(tiling->quad_count, quads_a_thread),
                             argument);
}

static inline pdv_error *pdvi_launch_teams(pdv_call *call, const void *image, const char *name,
                                           const pdvi_teams *teams, const void *argument) {
  int64_t count = teams->lines * teams->teams_in_line.value;
  return pdvi_launch_threads(call, image, name, count << (teams->column_bits + teams->lane_bits),
                             argument);
}

#endif
