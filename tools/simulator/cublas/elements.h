/* The four element types. They share no code with pardev's, so that each checks the other. */
#ifndef SIMULATOR_CUBLAS_ELEMENTS_H
#define SIMULATOR_CUBLAS_ELEMENTS_H

#include <library_types.h>
#include <stddef.h>

size_t sim_element_size(cudaDataType type);
double sim_element_load(cudaDataType type, const void *elements, size_t index);
void sim_element_store(cudaDataType type, void *elements, size_t index, double value);

/* Both round to nearest, and ties to even. */
double sim_round_to(cudaDataType type, double value);
double sim_round_to_tf32(double value);

#endif
