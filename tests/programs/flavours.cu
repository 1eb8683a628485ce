// One small program for builds that differ only in their flags. NATIVE_FOR names the reason, if a
// build's kernels cannot be tasks.
#include "chain.h"

#define QUOTED(word) #word
#define SPELLED(macro) QUOTED(macro)

#ifdef NATIVE_FOR
CASE(a_chain_of_launches, native(SPELLED(NATIVE_FOR))) {
#else
CASE(a_chain_of_launches, resident(20)) {
#endif
    DeviceChain chain;
    chain.launch(20);
    chain.verify("chain");
}
