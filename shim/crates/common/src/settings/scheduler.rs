//! The terms that GPU schedulers for Kubernetes set in a container. Our own variables win.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::amount::{MemoryCeiling, MemoryLimit, parse_size};
use super::value::Parser;
use super::{BadSetting, Priority, Settings, variable_of};

const MEMORY_VARIABLE: &str = "CUDA_DEVICE_MEMORY_LIMIT";
const COMPUTE_VARIABLE: &str = "CUDA_DEVICE_SM_LIMIT";
const COMPUTE_POLICY_VARIABLE: &str = "GPU_CORE_UTILIZATION_POLICY";
const PRIORITY_VARIABLE: &str = "CUDA_TASK_PRIORITY";
const OVERSUBSCRIBE_VARIABLE: &str = "CUDA_OVERSUBSCRIBE";
/// How many GPUs may have a variable of their own.
const NUMBERED_GPUS: u32 = 64;

/// Memory limits by a GPU's number in `nvidia-smi`. `None` lifts the limit there.
pub type MemoryLimits = BTreeMap<u32, Option<MemoryLimit>>;

impl Settings {
    /// `index` gives the GPU's number in `nvidia-smi`. It is called only if that matters.
    pub fn memory_limit_on(&self, index: impl FnOnce() -> Option<u32>) -> Option<MemoryLimit> {
        let index = (!self.numbered_memory_limits.is_empty()).then(index).flatten();
        let numbered = index.and_then(|index| self.numbered_memory_limits.get(&index));
        *numbered.unwrap_or(&self.memory_limit)
    }

    /// The memory limits that hold for one GPU each.
    pub fn numbered_memory_limits(&self) -> impl Iterator<Item = Option<MemoryLimit>> {
        self.numbered_memory_limits.values().copied()
    }

    /// Whether there is a memory limit on any GPU.
    pub fn has_memory_limit(&self) -> bool {
        self.memory_limit.is_some() || self.numbered_memory_limits.values().any(Option::is_some)
    }

    pub(super) fn with_schedulers_limits(
        mut self,
        lookup: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Self, BadSetting> {
        let given = |variable: String| {
            let value =
                lookup(&variable).filter(|it| !it.as_encoded_bytes().trim_ascii().is_empty())?;
            Some(Given { variable, value })
        };
        if given(variable_of("memory_limit")).is_none() {
            if let Some(limit) = given(MEMORY_VARIABLE.into()) {
                self.memory_limit = limit.memory()?;
            }
            for index in 0..NUMBERED_GPUS {
                if let Some(limit) = given(format!("{MEMORY_VARIABLE}_{index}")) {
                    self.numbered_memory_limits.insert(index, limit.memory()?);
                }
            }
        }
        let says =
            |variable: &str, word: &str| given(variable.into()).is_some_and(|it| it.is(word));
        if given(variable_of("compute_limit")).is_none()
            && !says(COMPUTE_POLICY_VARIABLE, "disable")
            && let Some(limit) = given(COMPUTE_VARIABLE.into())
        {
            self.compute_limit = limit.compute()?;
        }
        // HAMi has two classes, of which 1 is the default.
        if given(variable_of("priority")).is_none() && says(PRIORITY_VARIABLE, "0") {
            self.priority = Priority::High;
            self.given.push("priority");
        }
        self.swap |= given(variable_of("swap")).is_none() && says(OVERSUBSCRIBE_VARIABLE, "true");
        Ok(self)
    }
}

struct Given {
    variable: String,
    value: OsString,
}

impl Given {
    fn is(&self, word: &str) -> bool {
        self.value.as_encoded_bytes().trim_ascii().eq_ignore_ascii_case(word.as_bytes())
    }

    fn memory(self) -> Result<Option<MemoryLimit>, BadSetting> {
        self.parse("a size of at least 1m, such as 4096m or 4g, or 0 for no limit", |text| {
            if parse_size(text) == Some(0) {
                Some(None)
            } else {
                MemoryCeiling.parse(text.as_bytes())
            }
        })
    }

    /// Here a bare 1 is a percentage.
    fn compute(self) -> Result<Option<f64>, BadSetting> {
        self.parse("a percentage from 0 to 100, of which both ends mean no limit", |text| {
            let percent: f64 = text.trim_end_matches('%').parse().ok()?;
            let limit = (0.0 < percent && percent < 100.0).then_some(percent / 100.0);
            (0.0..=100.0).contains(&percent).then_some(limit)
        })
    }

    fn parse<T>(self, accepts: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T, BadSetting> {
        let Self { variable, value } = self;
        let parsed = value.to_str().and_then(|text| parse(text.trim()));
        parsed.ok_or_else(|| BadSetting { variable, value, accepts: accepts.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Settings, BadSetting> {
        Settings::read(|name| variables.iter().find(|it| it.0 == name).map(|it| it.1.into()))
    }

    fn memory_limits(variables: &[(&str, &str)]) -> [Option<u64>; 3] {
        let settings = read(variables).unwrap();
        [0, 1, 2]
            .map(|index| settings.memory_limit_on(|| Some(index)).map(|it| it.bytes_of(0) >> 20))
    }

    #[test]
    fn a_numbered_limit_goes_before_the_general_one_and_ours_before_both() {
        let theirs = [
            (MEMORY_VARIABLE, "1g"),
            ("CUDA_DEVICE_MEMORY_LIMIT_1", " 3000M\r"),
            ("CUDA_DEVICE_MEMORY_LIMIT_2", "0m"),
        ];
        let beside =
            |ours| memory_limits(&[&theirs[..], &[("WARPSHIM_MEMORY_LIMIT", ours)]].concat());
        assert_eq!(beside(""), [Some(1024), Some(3000), None]);
        assert_eq!(beside("2G"), [Some(2048); 3]);
        assert_eq!(beside("none"), [None; 3]);
        assert_eq!(memory_limits(&[(MEMORY_VARIABLE, "0")]), [None; 3]);
    }

    #[test]
    fn an_sm_limit_is_a_percentage_and_its_ends_mean_none() {
        let limit = |theirs, ours| {
            read(&[(COMPUTE_VARIABLE, theirs), ("WARPSHIM_COMPUTE_LIMIT", ours)])
                .unwrap()
                .compute_limit
        };
        assert_eq!(
            ["30", "1", "0", "100"].map(|it| limit(it, "")),
            [Some(0.3), Some(0.01), None, None]
        );
        assert_eq!(["50%", "none"].map(|it| limit("30", it)), [Some(0.5), None]);
    }

    #[test]
    fn hamis_switches_count_where_ours_are_unset() {
        let theirs = [
            (PRIORITY_VARIABLE, "0"),
            (OVERSUBSCRIBE_VARIABLE, "true"),
            (COMPUTE_VARIABLE, "30"),
            (COMPUTE_POLICY_VARIABLE, "DISABLE"),
        ];
        let terms = |variables: &[_]| {
            read(variables).map(|it| (it.priority, it.swap, it.compute_limit)).unwrap()
        };
        assert_eq!(terms(&theirs), (Priority::High, true, None));
        let ours = [
            ("WARPSHIM_PRIORITY", "low"),
            ("WARPSHIM_SWAP", "0"),
            ("WARPSHIM_COMPUTE_LIMIT", "50%"),
        ];
        assert_eq!(terms(&[&theirs[..], &ours].concat()), (Priority::Low, false, Some(0.5)));
        let usual = [
            (PRIORITY_VARIABLE, "1"),
            (COMPUTE_VARIABLE, "30"),
            (COMPUTE_POLICY_VARIABLE, "force"),
        ];
        assert_eq!(terms(&usual), (Priority::Normal, false, Some(0.3)));
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        for bad in [
            (MEMORY_VARIABLE, "-1"),
            ("CUDA_DEVICE_MEMORY_LIMIT_3", "4096"),
            (COMPUTE_VARIABLE, "101"),
        ] {
            assert_eq!(read(&[bad]).unwrap_err().variable, bad.0);
        }
    }
}
