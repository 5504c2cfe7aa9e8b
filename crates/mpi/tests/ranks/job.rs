//! Runs a test's closure on several ranks, by launching this program again for that test alone.

use std::any::type_name_of_val;
use std::path::Path;
use std::process::Command;
use std::{env, process};

use quadrel::Result;
use quadrel_mpi::World;
use tempfile::TempDir;

/// Set in a rank, to the folder that all share.
const FOLDER: &str = "QUADREL_TEST_JOB";

pub struct Job {
    test: String,
    folder: TempDir,
}

impl Job {
    /// In a rank, this runs `rank` and ends the process. It must be a closure written in the test.
    pub fn new(rank: impl FnOnce(&World, &Path) -> Result<()>) -> Self {
        if let Some(folder) = env::var_os(FOLDER) {
            let result = World::join().and_then(|world| rank(&world, folder.as_ref()));
            process::exit(result.inspect_err(|error| eprintln!("error: {error}")).is_err().into());
        }
        let test = type_name_of_val(&rank).trim_start_matches("ranks::").trim_end_matches("::{{closure}}");
        Self { test: test.into(), folder: TempDir::new().unwrap() }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// What the ranks printed.
    #[track_caller]
    pub fn succeeds(&self, ranks: usize) -> String {
        self.launch(ranks, true)
    }

    #[track_caller]
    pub fn fails(&self, ranks: usize) -> String {
        self.launch(ranks, false)
    }

    #[track_caller]
    fn launch(&self, ranks: usize, succeeds: bool) -> String {
        let output = Command::new("mpirun")
            .args(include_str!("../../loopback.args").split_whitespace())
            .args(["-n", &ranks.to_string()])
            .arg(env::current_exe().unwrap())
            .args(["--exact", &self.test, "--nocapture"])
            .env(FOLDER, self.folder())
            // Launchers that start together race to create their common folder.
            .env("TMPDIR", self.folder())
            .output()
            .expect("Open MPI's `mpirun` is installed");
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert_eq!(text.matches("running 1 test").count(), ranks, "{text}");
        assert!(!text.contains("time limit"), "the job hung: {text}");
        assert_eq!(output.status.success(), succeeds, "{text}");
        text
    }
}
