//! A session whose credential comes from an `exec` plugin, and is renewed when it runs out.

use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use ureq::BodyReader;

use super::exec::Plugin;
use super::{Authority, Call, Kind, Result, Server, Session, Tls};
use crate::deadline::Deadline;

pub(super) struct Login {
    plugin: Plugin,
    server: Server,
    authority: Authority,
    /// Locked for a whole request, so that two threads never ask the user to log in at once.
    current: Mutex<Current>,
}

struct Current {
    session: Session,
    expires: Option<SystemTime>,
    /// It replaced a rejected credential and has not worked yet, so one more would not help.
    is_second_try: bool,
}

impl Login {
    /// Runs the plugin for the first time.
    pub fn new(plugin: Plugin, server: Server, authority: Authority) -> Result<Self> {
        let current = Mutex::new(log_in(&plugin, &server, &authority)?);
        Ok(Self {
            plugin,
            server,
            authority,
            current,
        })
    }

    /// Runs the plugin first if its credential has expired, and once more after a 401.
    pub fn send(&self, call: &Call, mut deadline: Deadline) -> Result<BodyReader<'static>> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if current.expires.is_some_and(|end| end <= SystemTime::now()) {
            *current = self.renew(&mut deadline)?;
        }
        loop {
            let reply = current.session.send(call, deadline);
            match &reply {
                Err(error) if error.kind == Kind::Unauthorized => {
                    if current.is_second_try {
                        return reply;
                    }
                    *current = self.renew(&mut deadline)?;
                    current.is_second_try = true;
                }
                Err(_) => return reply,
                Ok(_) => {
                    current.is_second_try = false;
                    return reply;
                }
            }
        }
    }

    /// The plugin may wait for its user, so `deadline` moves by the time that it takes.
    fn renew(&self, deadline: &mut Deadline) -> Result<Current> {
        let remaining = deadline.remaining();
        let renewed = log_in(&self.plugin, &self.server, &self.authority)?;
        *deadline = Deadline::after(remaining);
        Ok(renewed)
    }
}

/// The session is a new one, since a connection keeps the certificate that it was opened with.
fn log_in(plugin: &Plugin, server: &Server, authority: &Authority) -> Result<Current> {
    let (credential, expires) = plugin.run()?;
    let tls = Tls::verified(&server.tls_name, authority, &credential)?;
    Ok(Current {
        session: Session::new(server.clone(), tls, credential),
        expires,
        is_second_try: false,
    })
}
