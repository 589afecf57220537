//! A bare HTTP/1.1 client, which can also stall, vanish and tell a cut response from a whole one.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

/// A listener on a free loopback port. Its sockets inherit `TCP_NODELAY`, which tiny_http never sets.
pub fn listener() -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a free loopback port");
    socket2::SockRef::from(&listener).set_tcp_nodelay(true).expect("TCP_NODELAY");
    listener
}

/// A whole response.
#[derive(Debug, PartialEq, Eq)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The header lines, but for the date.
    pub headers: Vec<String>,
    /// The body, without its framing.
    pub body: Vec<u8>,
}

impl Reply {
    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

/// One keep-alive connection.
#[derive(Debug)]
pub struct Client(BufReader<TcpStream>);

impl Client {
    /// Connects.
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(crate::PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// The socket, to set its timeout or shut it down.
    pub fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    /// Sends a `GET`, and reads the response.
    pub fn get(&mut self, path: &str) -> io::Result<Reply> {
        self.call("GET", path, "")
    }

    /// Sends a request, and reads the response.
    pub fn call(&mut self, method: &str, path: &str, body: &str) -> io::Result<Reply> {
        self.send(method, path, body)?;
        let head = self.head()?;
        if method == "HEAD" { Ok(head) } else { self.body(head) }
    }

    /// Sends a request, and reads nothing.
    pub fn send(&mut self, method: &str, path: &str, body: &str) -> io::Result<()> {
        let length = body.len();
        let head = format!("{method} {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {length}");
        self.0.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes())
    }

    /// Reads a response up to its body.
    pub fn head(&mut self) -> io::Result<Reply> {
        let status = self.line()?.split(' ').nth(1).and_then(|code| code.parse().ok());
        let status = status.ok_or(io::ErrorKind::InvalidData)?;
        let mut headers = Vec::new();
        loop {
            match self.line()? {
                line if line.is_empty() => return Ok(Reply { status, headers, body: Vec::new() }),
                line if line.starts_with("Date: ") => {}
                line => headers.push(line),
            }
        }
    }

    /// Reads the body that goes with `head`. It is an error if the body is cut short.
    pub fn body(&mut self, mut head: Reply) -> io::Result<Reply> {
        if matches!(head.status, 204 | 304) {
            return Ok(head);
        }
        if let Some(length) = head.header("Content-Length") {
            let length = length.parse().map_err(io::Error::other)?;
            self.append(&mut head.body, length)?;
            return Ok(head);
        }
        loop {
            let length = usize::from_str_radix(&self.line()?, 16).map_err(io::Error::other)?;
            self.append(&mut head.body, length)?;
            self.line()?;
            if length == 0 {
                return Ok(head);
            }
        }
    }

    fn append(&mut self, body: &mut Vec<u8>, length: usize) -> io::Result<()> {
        let start = body.len();
        body.resize(start + length, 0);
        self.0.read_exact(&mut body[start..])
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?.to_owned())
    }
}
