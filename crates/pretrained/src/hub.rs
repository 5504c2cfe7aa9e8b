//! Downloads from the Hugging Face Hub.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use quadrel::{Error, Result};
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

/// A server, and where its files are kept.
pub struct Hub {
    /// The server's address.
    pub endpoint: String,
    /// It gets a folder for each repository.
    pub cache: PathBuf,
}

/// The `given` folder, or else the one that has these files of a repository, from [`Hub::from_env`].
pub fn folder(given: Option<&Path>, repository: &str, files: &[&str]) -> Result<PathBuf> {
    given.map_or_else(|| Hub::from_env()?.download(repository, files), |given| Ok(given.into()))
}

impl Hub {
    /// The Hub or the mirror that `HF_ENDPOINT` names, with `quadrel/hub` in `XDG_CACHE_HOME` or `~/.cache`.
    pub fn from_env() -> Result<Self> {
        let caches = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let caches = caches
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .ok_or_else(|| Error::other("there is no home folder to keep models in; set `XDG_CACHE_HOME`"))?;
        let endpoint = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
        Ok(Self { endpoint, cache: caches.join("quadrel/hub") })
    }

    /// Fetches those of a repository's files that the cache lacks, and returns their folder.
    pub fn download(&self, repository: &str, files: &[&str]) -> Result<PathBuf> {
        let folder = self.cache.join(repository);
        for (name, path) in
            files.iter().map(|name| (name, folder.join(name))).filter(|(_, path)| !path.exists())
        {
            let url = format!("{}/{repository}/resolve/main/{name}", self.endpoint.trim_end_matches('/'));
            // It waits in memory, so that a program that is killed meanwhile leaves nothing behind.
            let bytes = get(&url, name)
                .map_err(|error| Error::other(format_args!("cannot download {url}: {error}")))?;
            store(&bytes, &folder, &path).map_err(|error| Error::file(&path, error))?;
        }
        Ok(folder)
    }
}

fn get(url: &str, name: &str) -> Result<Vec<u8>, ureq::Error> {
    // A company's proxy is trusted only by the system's own certificates.
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(PATIENCE)
        .timeout_recv_response(PATIENCE);
    let body = config.build().new_agent().get(url).call()?.into_body();

    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style.expect("the template is valid")).with_message(name.to_owned());
    let mut bytes = Vec::new();
    io::copy(&mut bar.with_finish(ProgressFinish::AndClear).wrap_read(body.into_reader()), &mut bytes)?;
    Ok(bytes)
}

/// The file gets its name only once it is whole.
fn store(bytes: &[u8], folder: &Path, path: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}
