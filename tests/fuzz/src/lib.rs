//! Each reader takes any bytes at all, and panics only where warpshim is at fault.

#![forbid(unsafe_code)]

mod ledger;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use warpshim_common::settings::DECLARED;
use warpshim_common::{Settings, kernel_name};
use warpshim_plan::{Model, Profile, Proposal, Topology};
use warpshim_ptx::image::Roundings;
use warpshim_ptx::image::cubin::{Cubin, same_machine_code};
use warpshim_ptx::{Image, Options, TargetGpu, Version, link, rewrite, split, syntax};

pub type Reader = fn(&[u8]);

pub fn reader(name: &str) -> Option<Reader> {
    Some(match name {
        "fatbin" => fatbin,
        "cubin" => cubin,
        "ptx" => ptx,
        "ledger" => ledger::read,
        "profile" => profile,
        "settings" => settings,
        "symbol" => symbol,
        _ => return None,
    })
}

fn fatbin(bytes: &[u8]) {
    if let Ok(image) = Image::read(&bytes, 0) {
        drop([75, 90, 120].map(|sm| image.select(sm)));
    }
}

fn cubin(bytes: &[u8]) {
    fatbin(bytes);
    let Ok(cubin) = Cubin::parse(bytes) else { return };
    drop((cubin.options(), cubin.release(), cubin.source_sm()));
    for kernel in cubin.kernels().iter().flatten().take(4) {
        same_machine_code(bytes, bytes, kernel);
        Roundings::of(cubin.text(kernel), cubin.sm());
    }
}

/// Whatever is made of the text must be well-formed itself.
fn ptx(bytes: &[u8]) {
    const NEWEST: Version = Version { major: 9, minor: 0 };
    const GPU: TargetGpu = TargetGpu { sm: 90, newest_ptx: NEWEST };
    const MASTER: &str =
        ".version 6.3 .target sm_75 .address_size 64 .extern .func warpshim_run_body;
        .entry master() { call warpshim_run_body; }";

    if let Ok(source) = Image::from_bytes(bytes).and_then(|image| image.select(90)) {
        source.kernels().iter().flatten().take(4).for_each(|kernel| drop(source.module_of(kernel)));
    }
    let Ok(module) = syntax::parse(&String::from_utf8_lossy(bytes)) else { return };
    assert_eq!(syntax::parse(&module.to_string()).as_ref(), Ok(&module));
    for kernel in module.kernels() {
        let body = rewrite(&module, &kernel.name, &Options::default(), GPU, &mut |_| None);
        if let Ok(body) = body {
            let master = link(MASTER, &[&body], NEWEST).expect("a body links");
            syntax::parse(&master).expect("a linked master parses");
        }
        let piece = split(&module, &kernel.name, &Options::default(), GPU, &mut |_| None);
        if let Ok(piece) = piece {
            syntax::parse(&piece.ptx).expect("a piece parses");
        }
    }
}

fn profile(bytes: &[u8]) {
    let topology = Topology::uniform(2, 2);
    if let Ok(profile) = Profile::from_json(&String::from_utf8_lossy(bytes))
        && profile.covers(&topology).is_ok()
    {
        Proposal::new(&Model::new(&topology, &profile));
    }
}

/// The bytes are each setting's value in turn.
fn settings(bytes: &[u8]) {
    let schedulers = ["MEMORY_LIMIT", "MEMORY_LIMIT_1", "SM_LIMIT"];
    let schedulers = schedulers.map(|name| format!("CUDA_DEVICE_{name}"));
    for variable in DECLARED.iter().map(|setting| setting.variable()).chain(schedulers) {
        let value = |name: &str| (name == variable).then(|| OsString::from_vec(bytes.to_vec()));
        match Settings::read(value) {
            Ok(settings) => drop(settings.report.map(|pattern| pattern.for_process(1))),
            Err(bad) => assert!(is_printable(&bad.to_string()) && bad.variable == variable),
        }
    }
}

fn symbol(bytes: &[u8]) {
    let symbol = String::from_utf8_lossy(bytes);
    assert!(
        is_printable(&kernel_name::full(&symbol)) && is_printable(&kernel_name::brief(&symbol))
    );
}

fn is_printable(text: &str) -> bool {
    !text.contains(char::is_control)
}
