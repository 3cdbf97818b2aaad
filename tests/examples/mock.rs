//! An HTTP server on a sandbox's own loopback, for a metadata service, a proxy or a runtime.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use lab::Sandbox;

pub struct Mock {
    /// `127.0.0.1:PORT`
    pub address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// Answers each request with the body that `answer` gives for its head, or else with a 404.
    pub fn start(
        sandbox: &Sandbox,
        answer: impl Fn(&str) -> Option<String> + Send + 'static,
    ) -> Self {
        let listener = sandbox.enter(|| TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&requests);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let head = head.join("\n");
                let (status, body) = answer(&head).map_or((404, String::new()), |body| (200, body));
                seen.lock().unwrap().push(head);
                let length = body.len();
                write!(
                    stream,
                    "HTTP/1.0 {status} -\r\nContent-Length: {length}\r\n\r\n{body}"
                )
                .ok();
            }
        });
        Self { address, requests }
    }

    /// The head of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}
