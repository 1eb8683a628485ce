//! Each route delivers the call as it was made, and the call is counted once.

use std::os::unix::fs::symlink;

use warpshim_tests::{Program, Run};

use super::mocks::{self, client, counts, directory_of, linking, plugin, unchanged};

fn linked(case: &str, flags: &[&str]) -> Run {
    let program = Program::new("interpose/linked.c")
        .flags(linking(&mocks::driver()))
        .flags(linking(&mocks::nccl("libnccl.so.2")))
        .flags(flags);
    mocks::on_mock_driver(program.build()).arg(case)
}

#[test]
fn directly_linked_calls_are_seen() {
    for flags in [&[][..], &["-Wl,-z,now", "-fno-plt"], &["-no-pie", "-fno-pic"]] {
        let outcome = unchanged(linked("driver", flags));
        assert!(outcome.stdout.starts_with("cuLaunchKernel 1 2 3 4 5 6 7 8 9 0xa 0xb\n"));
        assert_eq!(counts(&outcome), [2, 1, 0]);
    }
}

#[test]
fn lookups_in_the_global_scope_are_seen() {
    assert_eq!(counts(&unchanged(linked("global_lookups", &[]))), [0, 3, 0]);
}

#[test]
fn lookups_on_the_drivers_handle_are_seen_whatever_name_opened_it() {
    let elsewhere = tempfile::tempdir().unwrap();
    symlink(mocks::driver(), elsewhere.path().join("libcuda.so")).unwrap();
    for name in ["libcuda.so.1".into(), mocks::driver()] {
        assert_eq!(counts(&unchanged(client("by_dlsym").arg(name))), [2, 3, 0]);
    }
    let unversioned = client("by_dlsym").arg("libcuda.so").env("LD_LIBRARY_PATH", elsewhere.path());
    assert_eq!(counts(&unchanged(unversioned)), [2, 3, 0]);
}

#[test]
fn a_resolver_obtained_through_itself_is_still_intercepted() {
    assert_eq!(counts(&unchanged(client("by_resolver"))), [3, 3, 0]);
}

#[test]
fn a_driver_whose_pointers_are_our_exports_is_not_wrapped_twice() {
    let unbound = mocks::library("mock_driver.c", "libcuda.so.1").build();
    let run = client("by_resolver").env("LD_LIBRARY_PATH", directory_of(&unbound));
    assert_eq!(counts(&unchanged(run)), [3, 3, 0]);
}

#[test]
fn a_pointer_that_is_no_export_is_matched_by_name_and_version() {
    for (version, form) in [("12000", "cuMemcpyAtoD_v2 "), ("14000", "cuMemcpyAtoD_v9 ")] {
        let run = client("copy_by_version").arg(version).env("MOCK_PRIVATE_POINTERS", "1");
        let outcome = unchanged(run);
        assert!(outcome.stdout.starts_with(form));
        assert_eq!(counts(&outcome), [0, 1, 0]);
    }
}

#[test]
fn a_local_library_that_links_against_the_driver_is_seen() {
    let run = client("plugin_alone").arg(plugin("USES_THE_DRIVER", &mocks::driver()));
    assert_eq!(counts(&unchanged(run)), [1, 3, 0]);
}

#[test]
fn calls_from_a_constructor_are_seen() {
    let run = client("plugin_alone").arg(plugin("IN_CONSTRUCTOR", &mocks::driver()));
    assert_eq!(counts(&unchanged(run)), [2, 6, 0]);
}

#[test]
fn a_functions_first_call_does_not_wait_for_the_dynamic_linker() {
    let run = client("plugins").arg(plugin("WAITS_IN_CONSTRUCTOR", &mocks::driver()));
    assert_eq!(counts(&unchanged(run)), [0, 1, 0]);
}

#[test]
fn threads_that_race_to_the_first_call_are_all_seen() {
    assert_eq!(counts(&client("racing_threads").shim().succeeds()), [0, 800, 0]);
}

#[test]
fn a_driver_that_is_closed_and_opened_again_is_seen() {
    assert_eq!(counts(&unchanged(client("closed_driver"))), [0, 1, 0]);
}

#[test]
fn a_collective_counts_once_though_nccl_calls_itself_and_the_driver() {
    assert_eq!(counts(&unchanged(linked("collectives", &[]))), [0, 1, 2]);
}

#[test]
fn collectives_of_a_local_nccl_are_seen() {
    let nccl = mocks::nccl("libnccl.so.2");
    assert_eq!(counts(&unchanged(client("collective_by_dlsym").arg(&nccl))), [0, 1, 1]);
    assert_eq!(counts(&unchanged(client("plugins").arg(plugin("USES_NCCL", &nccl)))), [0, 1, 1]);
}

#[test]
fn each_library_reaches_its_own_copy_of_nccl() {
    let plugins = ["libnccl-vendored.so.2", "libnccl.so.2", "libnccl-vendored.so.2"]
        .map(|soname| plugin("USES_NCCL", &mocks::nccl(soname)));
    let outcome = unchanged(client("plugins").args(plugins));
    assert_eq!(outcome.stdout.matches("libnccl-vendored.so.2 ncclAllReduce").count(), 2);
    assert_eq!(counts(&outcome), [0, 3, 1]);
}

#[test]
fn a_disabled_shim_hands_out_the_drivers_own_functions_and_reports_nothing() {
    assert_eq!(client("owners").shim().succeeds().stdout, "libwarpshim.so libwarpshim.so\n");
    for run in
        [client("owners"), client("probes"), linked("driver", &[]), linked("collectives", &[])]
    {
        let outcome = unchanged(run.env("WARPSHIM_DISABLE", "1").env("WARPSHIM_SUMMARY", "1"));
        assert!(outcome.reports.is_empty());
    }
}
