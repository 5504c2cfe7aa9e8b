//! Runs the criterion benchmarks, and gathers their results into one table.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use comfy_table::presets::ASCII_MARKDOWN;
use comfy_table::{CellAlignment, Table};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Backend, Result, cargo, succeed, workspace};

#[derive(Deserialize)]
struct Benchmark {
    group_id: String,
    function_id: String,
    throughput: Option<Work>,
}

#[derive(Clone, Copy, Deserialize)]
enum Work {
    #[serde(rename = "Elements")]
    Flops(f64),
    Bytes(f64),
}

#[derive(Deserialize)]
struct Estimates {
    median: Estimate,
}

#[derive(Deserialize)]
struct Estimate {
    point_estimate: f64,
}

struct Row {
    benchmark: Benchmark,
    nanoseconds: f64,
    finished: SystemTime,
}

pub fn run(filter: Option<&str>, backend: Backend) -> Result {
    // A folder of its own, emptied first, so that no row comes from an earlier run.
    let results = workspace().join("target/xtask-bench");
    if results.exists() {
        fs::remove_dir_all(&results)?;
    }
    let mut command = cargo();
    command.args(["bench", "--package", "quadrel-benches", "--bench", "all"]);
    command.args((backend == Backend::Wgpu).then_some("--features=wgpu")).arg("--");
    command.args(filter.map(|filter| format!("^peak/|{filter}")));
    succeed(command.env("CRITERION_HOME", &results).stdout(Stdio::null()))?;

    let mut rows = Vec::new();
    for group in fs::read_dir(&results)? {
        for benchmark in fs::read_dir(group?.path())? {
            rows.push(Row::read(&benchmark?.path().join("new"))?);
        }
    }
    rows.sort_by_key(|row| row.finished);
    println!("{}", table(&rows));
    Ok(())
}

impl Row {
    fn read(folder: &Path) -> Result<Self> {
        fn json<T: DeserializeOwned>(file: &Path) -> Result<T> {
            Ok(serde_json::from_slice(&fs::read(file)?)?)
        }
        Ok(Self {
            benchmark: json(&folder.join("benchmark.json"))?,
            nanoseconds: json::<Estimates>(&folder.join("estimates.json"))?.median.point_estimate,
            finished: folder.metadata()?.modified()?,
        })
    }

    fn gigaflops(&self) -> Option<f64> {
        match self.benchmark.throughput? {
            Work::Flops(flops) => Some(flops / self.nanoseconds),
            Work::Bytes(_) => None,
        }
    }
}

fn table(rows: &[Row]) -> Table {
    let peak = rows.iter().find(|row| row.benchmark.group_id == "peak").and_then(Row::gigaflops);
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(["Group", "Benchmark", "Median", "Rate", "Of peak"]);
    for row in rows {
        let Benchmark { group_id, function_id, throughput } = &row.benchmark;
        let rate = throughput.map(|work| match work {
            Work::Flops(flops) => format!("{:.1} GFLOP/s", flops / row.nanoseconds),
            Work::Bytes(bytes) => format!("{:.1} GB/s", bytes / row.nanoseconds),
        });
        let share = row.gigaflops().zip(peak).map(|(own, peak)| format!("{:.0}%", 100.0 * own / peak));
        let time = format!("{:.2?}", Duration::from_secs_f64(row.nanoseconds / 1e9)).replace(".00ns", "ns");
        table.add_row([group_id, function_id, &time, &rate.unwrap_or_default(), &share.unwrap_or_default()]);
    }
    table.column_iter_mut().skip(2).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}
