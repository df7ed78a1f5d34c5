/* A plugin that offers whatever the program that loads it says. */
#ifndef TESTS_CUSTOM_DEVICE_RELAY_PLUGIN_H
#define TESTS_CUSTOM_DEVICE_RELAY_PLUGIN_H

#include <pardev/plugin.h>

pdv_error *relayed_entry(pdv_context *context, const pdv_plugin **out_plugin);

#endif
