//! Downloads, from a server of the test's own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use quadrel::Result;
use quadrel_pretrained::hub::Hub;

#[test]
fn only_a_whole_file_is_kept_and_it_is_fetched_once() -> Result<()> {
    let (server, cache) = (TcpListener::bind("127.0.0.1:0")?, tempfile::tempdir()?);
    let hub = Hub { endpoint: format!("http://{}", server.local_addr()?), cache: cache.path().into() };
    let answers = [("404 Not Found", "absent"), ("200 OK", "wei"), ("200 OK", "weight")];
    let serving = thread::spawn(move || {
        answers.map(|(status, body)| {
            let (mut client, _) = server.accept().unwrap();
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            write!(client, "HTTP/1.1 {status}\r\nContent-Length: 6\r\n\r\n{body}").unwrap();
            request[0].clone()
        })
    });
    let download = || hub.download("owner/model", &["file"]);

    assert!(download().unwrap_err().to_string().contains("404"));
    assert!(download().unwrap_err().to_string().contains("cannot download"));
    assert_eq!(fs::read_dir(&cache)?.count(), 0);
    download()?;
    assert_eq!(serving.join().unwrap(), ["GET /owner/model/resolve/main/file HTTP/1.1"; 3]);

    let folder = download()?;
    assert_eq!(fs::read_to_string(folder.join("file"))?, "weight");
    assert_eq!(fs::read_dir(folder)?.count(), 1);
    Ok(())
}
