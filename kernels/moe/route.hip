// The operator moe_route, which is the first step of moe and nothing else.
#include "route.h"
