//! The program cannot tell where its memory lies.

use warpshim_tests::Case;

use super::*;

#[test]
fn each_case_prints_the_same_as_on_native_memory() {
    let program = program("transparency.cu");
    for Case { name: case, .. } in Case::chosen_of(&program) {
        let run = Run::new(&program).arg(&case).gpus(2);
        let reference = run.succeeds().stdout.clone();
        // The host has a part only in the first, and in the last all is mapped where it belongs.
        for (memory, setting, value, master, place) in [
            ("20MiB", "WARPSHIM_PEER", "spill", "always", Some("host")),
            ("128MiB", "WARPSHIM_PEER", "stripe", "off", Some("peer")),
            ("128MiB", "WARPSHIM_SWAP", "on", "auto", None),
        ] {
            let run = run.clone().softgpu(["--memory", memory]).seed(1);
            let outcome = run.master(master).env(setting, value).succeeds();
            assert!(outcome.stdout == reference, "natively, {case} printed:\n{reference}");
            assert_eq!(outcome.stderr, "");
            let placed = |key: &str| outcome.reports.iter().any(|it| it.count(key) > 0);
            let stays = matches!(
                (case.as_str(), value),
                ("a_free_in_a_stream_waits_its_turn", "spill")
                    | (
                        "memory_that_the_program_maps_itself"
                            | "a_copy_between_the_programs_mappings_waits_for_nothing",
                        "stripe"
                    )
            );
            assert!(stays || place.is_none_or(|place| placed(&format!("memory.{place}_bytes"))));
        }
    }
}

#[test]
fn a_process_with_no_settings_opens_an_export_on_another_gpu() {
    let machine = machine(2, 32, &[]);
    let mut importer = Tenant::start(&machine, "importer", &[]);
    let mut exporter = Tenant::start(&machine, "exporter", &[("PEER", "spill")]);
    let handle = exporter.allocates("a", 70).ask("export a");
    importer.does(&format!("device 1; open a {handle}"));
    assert_eq!(importer.ask("digest a"), exporter.ask("digest a"));
    importer.does("launch-with a 5; check a; close a");
    exporter.does("expect-launch a 5; check a; free a");

    assert_eq!(importer.ask(&format!("open a {handle}")), "error 400");
    assert!(counted(&exporter.finish(), "host") > 0);
    assert_eq!(importer.ask(&format!("open a {handle}")), "error 400");
    importer.finish();
}

#[test]
fn a_plain_copy_crosses_between_gpus_that_are_no_peers() {
    let machine = machine(2, 32, &["--no-peer-access"]);
    let mut tenant = Tenant::start(&machine, "job", &[("SWAP", "on")]);
    tenant.allocates("a", 6).does("device 1").allocates("b", 8);
    tenant.does("copy-from b a; check b; device 0").allocates("c", 8).does("copy-from c b");
    tenant.finish();
}
