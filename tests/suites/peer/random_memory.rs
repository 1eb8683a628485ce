//! Two jobs allocate, write, launch, free and evict each other at random, while calls of the driver
//! fail. No byte is lost, and in the end no memory is left.

use std::collections::BTreeMap;

use warpshim_tests::{Counters, seeds};

use super::*;

const ORDERS: usize = 120;
const GPU_MEBIBYTES: u64 = 24;
const SETUPS: [(&str, u32); 6] =
    [("off", 1), ("off", 2), ("spill", 1), ("spill", 2), ("stripe", 2), ("split", 2)];

struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        (self.0 >> 33) % bound
    }

    fn of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// Several of each kind of call, some of them in a row.
    fn failures(&mut self) -> String {
        let calls = ["allocation", "cuMemMap", "cuMemSetAccess", "cuMemAddressReserve"];
        let runs = (0..12).map(|_| (self.of(&calls), 4 + self.below(150), 1 + self.below(3)));
        let each = runs.flat_map(|(call, first, count)| {
            (first..first + count).map(move |it| format!("{call}:{it}"))
        });
        each.collect::<Vec<_>>().join(",")
    }

    /// `held` has the words of each allocation, and whether it is stream-ordered.
    fn order(&mut self, held: &mut BTreeMap<u64, (u64, bool)>) -> (u64, String) {
        let name = self.below(4);
        let Some(&(words, is_ordered)) = held.get(&name) else {
            let allocator =
                self.of(&["plain", "plain", "pitched", "async", "mapped", "mapped-and-released"]);
            let most = self.of(&[40, 1500, 14_000, 20_000]);
            let kibibytes = 1 + self.below(most);
            held.insert(name, (kibibytes * 256, allocator == "async"));
            return (name, format!("{allocator} {name} {}", kibibytes << 10));
        };
        let most = self.of(&[16, 10_000, words]).min(words / 2);
        let count = 1 + self.below(most);
        let first = self.below(words / 2 - count + 1);
        let order = match self.below(10) {
            0 => format!("write {name} {} {count}", 2 * first),
            1 => format!("fill {name} {} {count}", 2 * first),
            2 => format!("copy {name} {first} {} {count}", words - count),
            3 => format!("check {name}"),
            4 => format!("launch-slowly {name} 3"),
            5..8 => format!("launch {name}"),
            _ => {
                held.remove(&name);
                let verb = if is_ordered { self.of(&["free", "free-async"]) } else { "free" };
                format!("check {name}\n{verb} {name}")
            }
        };
        (name, order)
    }
}

#[test]
fn no_byte_is_lost() {
    let (mut swapped, mut injected) = (0, 0);
    for seed in seeds(6) {
        let (mut random, counters) = (Random(seed), tempfile::tempdir().unwrap());
        let (level, gpus) = SETUPS[seed as usize % SETUPS.len()];
        let machine = machine(gpus, GPU_MEBIBYTES, &["--seed", &seed.to_string()]);
        let mut jobs = ["one", "two"].map(|job| {
            let settings =
                [("SWAP", "on"), ("PEER", level), ("MASTER", random.of(&["off", "always"]))];
            let run = Tenant::job(&machine, job, &settings).env("SOFTGPU_FAIL", random.failures());
            (Tenant::of(run.env("SOFTGPU_COUNTERS", counters.path())), BTreeMap::new())
        });

        // Both are given their order before either is waited for.
        for _ in 0..ORDERS {
            let orders = jobs.each_mut().map(|(tenant, held)| {
                let (name, order) = random.order(held);
                tenant.0.say(&order);
                (name, order)
            });
            for ((tenant, held), (name, order)) in jobs.iter_mut().zip(orders) {
                for order in order.lines() {
                    match tenant.0.line().as_str() {
                        OUT_OF_MEMORY => _ = held.remove(&name),
                        answer => assert_eq!(answer, "ok", "seed {seed}: {order}"),
                    }
                }
            }
        }

        for (tenant, held) in &mut jobs {
            held.keys().for_each(|name| _ = tenant.does(&format!("check {name}; free {name}")));
            tenant.does("wait");
        }
        let mut observer = Tenant::observer(&machine);
        assert!(
            if gpus == 1 { observer.used() == [0] } else { observer.used() == [0, 0] },
            "seed {seed}"
        );
        swapped += jobs.map(|(it, _)| counted(&it.finish(), "swapped_out")).iter().sum::<u64>();
        injected += Counters::of_gpu(counters.path(), 0).injected_failures;
    }
    assert!(swapped > 0 && injected > 0, "{swapped} MiB moved, {injected} calls failed");
}
