// Grids that are cut whatever their size. With -DGPUS=1, all their pieces run on one GPU.
#include "graphs.h"
#include "kernels.h"
#include "order.h"
