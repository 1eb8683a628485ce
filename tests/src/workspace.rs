//! Where things are, and the builds that every test of a run shares.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Once, OnceLock};

/// The top of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is one level down")
}

pub fn script(name: &str) -> PathBuf {
    root().join("scripts").join(name)
}

/// The release `libwarpshim.so`, up to date.
pub fn library() -> PathBuf {
    product("libwarpshim.so")
}

/// The release `warpshim` command, up to date.
pub fn command() -> PathBuf {
    product("warpshim")
}

/// What `scripts/samples ARGUMENTS` prints.
pub fn samples(arguments: &[&str]) -> String {
    output_of(Command::new(script("samples")).args(arguments))
}

/// Software that `scripts/toolchain` fetches.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Toolchain {
    Cuda13,
    Cuda12,
    Driver595,
    Driver575,
    Perfetto,
}

impl Toolchain {
    /// The directory that holds it.
    pub fn directory(self) -> &'static Path {
        static FETCHED: [OnceLock<PathBuf>; 5] = [const { OnceLock::new() }; 5];
        FETCHED[self as usize].get_or_init(|| {
            let part = format!("{self:?}").to_lowercase();
            output_of(Command::new(script("toolchain")).arg(part)).trim_end().into()
        })
    }

    /// The directory that holds its `libcudart.so` or `libcuda.so.1`.
    pub fn libraries(self) -> PathBuf {
        self.directory().join(match self {
            Self::Cuda12 => "targets/x86_64-linux/lib",
            _ => "lib",
        })
    }

    /// One of its programs, such as `ptxas`.
    pub fn tool(self, name: &str) -> PathBuf {
        self.directory().join("bin").join(name)
    }
}

fn target() -> &'static Path {
    static TARGET: LazyLock<PathBuf> = LazyLock::new(|| {
        root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
    });
    &TARGET
}

/// A directory for what the tests build and keep between runs.
pub(crate) fn cache(name: &str) -> PathBuf {
    let directory = target().join("test-cache").join(name);
    fs::create_dir_all(&directory).expect("create the tests' cache");
    directory
}

fn product(name: &str) -> PathBuf {
    static BUILT: Once = Once::new();
    BUILT.call_once(|| {
        once_per_run("product", Command::new(env!("CARGO")).args(["build", "--release"]));
    });
    target().join("release").join(name)
}

/// The directory that holds the software GPU's libraries, up to date.
pub fn softgpu_libraries() -> &'static Path {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        once_per_run("softgpu", Command::new(script("softgpu")).arg("--build")).trim_end().into()
    });
    &BUILT
}

/// What `build` prints. nextest gives each test a process, so the last build is noted in files.
fn once_per_run(name: &str, build: &mut Command) -> String {
    let directory = cache(name);
    let _lock = lock(&directory);
    let (stamp, output) = (directory.join("built-for"), directory.join("output"));
    let run = env::var("NEXTEST_RUN_ID").ok();
    if run.is_none() || fs::read_to_string(&stamp).ok() != run {
        fs::write(&output, output_of(build.current_dir(root()))).expect("note the build");
        fs::write(stamp, run.unwrap_or_default()).expect("note the build");
    }
    fs::read_to_string(output).expect("read the build's output")
}

/// Keeps other threads and processes out of `directory` until the result is dropped.
pub(crate) fn lock(directory: &Path) -> File {
    let file = File::create(directory.join("lock")).expect("create a lock file");
    rustix::fs::flock(&file, rustix::fs::FlockOperation::LockExclusive).expect("take a lock");
    file
}

/// Runs a build step, which must succeed.
pub(crate) fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}
