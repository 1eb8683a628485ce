//! Routes to the software GPU, where the calls take effect.

use warpshim_tests::{Program, Run};

use super::mocks::unchanged;

fn gpu_routes(case: &str, master: &str) -> Run {
    let program = Program::new("interpose/gpu_routes.cu").flags(["-lcuda"]).build();
    Run::new(program).arg(case).env("WARPSHIM_MASTER", master)
}

#[test]
fn a_launch_by_each_route_runs_in_order_and_counts_once() {
    for (master, resident) in [("off", 0), ("always", 8)] {
        let outcome = unchanged(gpu_routes("launches", master));
        assert_eq!(outcome.stdout, "123456789\n");
        let report = outcome.report();
        assert_eq!((report.resident(), report.native()), (resident, 9 - resident));
        assert_eq!(report.total("copies"), 2);
    }
}

#[test]
fn null_arguments_and_a_missing_context_get_the_drivers_own_answer() {
    let outcome = unchanged(gpu_routes("omissions", "always"));
    assert!(outcome.stdout.contains("cuCtxSynchronize() gave 201"));
    assert_eq!(outcome.report().resident(), 1);
}
