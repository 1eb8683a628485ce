//! The jobs that launchers start, as told by the variables that they give each rank.

use super::lineage::{Process, namespace};
use super::{Environment, Name, text};

/// Each has the same value in all the ranks of one MPI launch.
const MPI_VARIABLES: [&str; 4] =
    ["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PALS_APID", "PMI_KVSNAME"];
/// MPICH's and Intel's launcher names no launch, but starts one such process for it on each node.
const HYDRA_PROXY: &str = "hydra_pmi_proxy";
/// Slurm gives the batch script and the shell of `salloc` step numbers from here on.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// What a framework's jobs are called, and the variables that hold the address at which their ranks
/// meet and a rank's number. The first is that of torchrun, DeepSpeed, Accelerate and Kubeflow.
const RENDEZVOUS: [(&str, &[&str], &[&str]); 3] = [
    ("torch", &["MASTER_ADDR", "MASTER_PORT"], &["RANK", "LOCAL_RANK"]),
    (
        "horovod",
        &["HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT"],
        &["HOROVOD_RANK"],
    ),
    ("jax", &["JAX_COORDINATOR_ADDRESS"], &["JAX_PROCESS_ID"]),
];

/// An MPI launch or a Slurm step. MPI comes first, since several launches may share a step. `run` is
/// the nearest `warpshim run`.
pub(super) fn launch(environment: Environment, run: Option<&Name>) -> Option<Name> {
    let variable = |name: &str| text(environment, name);
    let hydra = || {
        variable("PMI_RANK").or_else(|| variable("PMI_ID"))?;
        let proxy = Process::lineage().into_iter().find(|it| it.command == HYDRA_PROXY)?;
        Some(Name::new(&format!("mpi-{}", proxy.pid), &proxy.birth()))
    };
    let launch = MPI_VARIABLES.into_iter().find_map(variable);
    let mpi = || launch.as_ref().map(|launch| format!("mpi-{launch}"));
    // Slurm's PMIx plugin makes a launch of every step, even of a shell.
    let own_launch = || mpi().filter(|it| !it.starts_with("mpi-slurm.pmix."));
    let step =
        || {
            let (job, step) = (variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?);
            let tasks = variable("SLURM_STEP_NUM_TASKS").or_else(|| variable("SLURM_NTASKS"));
            let tasks = tasks.and_then(|it| it.parse::<u32>().ok());
            // A step that is started from such a shell inherits the variable, but not the terminal.
            let has_terminal = || Process::lineage().iter().any(|it| it.has_terminal);
            let is_shell = step.parse().ok().is_none_or(|it: u32| it >= FIRST_SPECIAL_STEP)
                || variable("SLURM_PTY_PORT").is_some() && (tasks <= Some(1) || has_terminal());
            // A step of one task has no ranks to keep together, and may be a script that starts several jobs.
            let unique = run.filter(|_| tasks == Some(1)).map_or("", |run| &run.key);
            Some((!is_shell).then(|| {
                Name::new(&mpi().unwrap_or_else(|| format!("slurm-{job}.{step}")), unique)
            }))
        };
    let plain = |shown: Option<String>| shown.map(|it| Name::new(&it, ""));
    hydra().or_else(|| plain(own_launch())).or_else(|| step().unwrap_or_else(|| plain(mpi())))
}

/// The training run of which the process is a rank.
pub(super) fn training_run(environment: Environment) -> Option<Name> {
    let variable = |name: &&str| text(environment, name);
    // Programs that run alone set the variables too, often all to the same values.
    if variable(&"WORLD_SIZE").is_some_and(|it| it == "1") {
        return None;
    }
    let rendezvous = RENDEZVOUS.iter().find_map(|(framework, address, rank)| {
        rank.iter().find_map(variable)?;
        let address = address.iter().map(variable).collect::<Option<Vec<_>>>()?.join(":");
        // Each container has a loopback interface of its own.
        let is_local =
            ["127.", "localhost", "::1", "[::1]"].iter().any(|it| address.starts_with(it));
        let network = is_local.then(|| namespace("self", "net")).flatten();
        let network = network.map(|it| it.to_string()).unwrap_or_default();
        Some(Name::new(&format!("{framework}-{address}"), &network))
    });
    // torchrun's default is the word `none`.
    match variable(&"TORCHELASTIC_RUN_ID").filter(|it| it != "none") {
        Some(id) => {
            Some(Name::new(&format!("torch-{id}"), rendezvous.as_ref().map_or("", |it| &it.key)))
        }
        None => rendezvous,
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;

    fn lookup(variables: &str) -> impl Fn(&str) -> Option<OsString> {
        move |name| {
            let mut pairs = variables.split(' ').filter_map(|it| it.split_once('='));
            pairs.find(|it| it.0 == name).map(|it| it.1.into())
        }
    }

    fn shown(variables: &str) -> Option<String> {
        launch(&lookup(variables), None).map(|it| it.shown)
    }

    #[test]
    fn a_launch_comes_before_a_step_and_a_shell_is_neither() {
        let in_step = |more| shown(&format!("{more} SLURM_JOB_ID=41 SLURM_STEP_ID=2"));
        assert_eq!(in_step("").unwrap(), "slurm-41.2");
        assert_eq!(in_step("PMIX_NAMESPACE=slurm.pmix.41.2").unwrap(), "mpi-slurm.pmix.41.2");
        assert_eq!(in_step("SLURM_PTY_PORT=9 PMIX_NAMESPACE=prterun-7").unwrap(), "mpi-prterun-7");
        assert_eq!(in_step("SLURM_PTY_PORT=9 PMIX_NAMESPACE=slurm.pmix.41.2"), None);
        assert_eq!(in_step("SLURM_STEP_ID=4294967290 SLURM_NTASKS=4"), None);
        assert_eq!(shown("SLURM_JOB_ID=41"), None, "a batch script is no step");
    }

    #[test]
    fn a_training_run_needs_an_address_and_more_than_one_rank() {
        let shown = |more| {
            let variables = format!("{more} MASTER_ADDR=node1 MASTER_PORT=29500");
            training_run(&lookup(&variables)).map(|it| it.shown)
        };
        assert_eq!(shown("RANK=3 TORCHELASTIC_RUN_ID=none").unwrap(), "torch-node1:29500");
        assert_eq!(shown("RANK=3 TORCHELASTIC_RUN_ID=sweep").unwrap(), "torch-sweep");
        assert_eq!([shown(""), shown("RANK=0 WORLD_SIZE=1")], [None, None]);
    }
}
