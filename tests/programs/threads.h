#pragma once

#include <thread>
#include <vector>

#include <unistd.h>

// Runs work(0) to work(count - 1), each on a new thread, and waits for them.
template <class Work> void on_threads(unsigned count, Work work) {
    std::vector<std::thread> threads;
    for (unsigned index = 0; index < count; index++) threads.emplace_back(work, index);
    for (std::thread &thread : threads) thread.join();
}

// No master opens while another thread is inside the driver. Uneven pauses leave room for one, and
// still let the threads overlap.
inline void think(unsigned thread, unsigned round) { usleep((thread * 5 + round * 3) % 8 * 1500); }
