//! The counters that the shim writes at exit.

use serde_json::Value;

/// One process's `WARPSHIM_REPORT`.
#[derive(Clone, Debug)]
pub struct Report(pub Value);

impl Report {
    /// The counter at a dotted path such as `copies.native`, which must exist.
    #[track_caller]
    pub fn count(&self, path: &str) -> u64 {
        let Some(count) = path.split('.').fold(&self.0, |value, key| &value[key]).as_u64() else {
            panic!("the report has no counter {path}: {}", self.0)
        };
        count
    }

    /// Launches that became tasks.
    pub fn resident(&self) -> u64 {
        self.count("launches.resident")
    }

    /// Launches that went to the driver.
    pub fn native(&self) -> u64 {
        self.count("launches.native")
    }

    /// Launches that went to the driver for `reason`.
    pub fn native_for(&self, reason: &str) -> u64 {
        self.0["native_reasons"][reason].as_u64().unwrap_or(0)
    }

    /// Residencies that `reason` ended.
    pub fn sealed_by(&self, reason: &str) -> u64 {
        self.0["seal_reasons"][reason].as_u64().unwrap_or(0)
    }

    /// The sum of a table such as `seal_reasons`.
    pub fn total(&self, table: &str) -> u64 {
        let table = self.0[table].as_object().expect("the report has this table");
        table.values().filter_map(Value::as_u64).sum()
    }
}
