//! The agent's end of the socket.

use std::{
    convert::Infallible,
    fs::{self, Permissions},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use limiter_policy::ConfigError;
use nix::unistd::geteuid;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};

use super::{
    answer::Responder,
    protocol::{Reply, UNKNOWN},
};
use crate::{
    daemon::supervisor::{Supervisor, Task},
    host::{
        lock::Lock,
        panics::{blocking, catch},
    },
};

/// Room for as many prefixes as a list may have.
const LONGEST_REQUEST: u64 = 192 << 20;
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
    _lock: Lock,
}

impl Socket {
    pub fn bind(path: &Path) -> Result<Self> {
        Self::try_bind(path).with_context(|| {
            format!("cannot listen at {}; choose another socket with --control", path.display())
        })
    }

    fn try_bind(path: &Path) -> Result<Self> {
        let lock = Lock::on_file(&path.with_added_extension("lock"))?
            .context("another agent is using it")?;
        if let Ok(found) = fs::symlink_metadata(path) {
            ensure!(found.file_type().is_socket(), "a file that is not a socket is there");
            ensure!(
                std::os::unix::net::UnixStream::connect(path).is_err(),
                "another program is using it"
            );
            fs::remove_file(path)?;
        }
        let socket =
            Self { listener: UnixListener::bind(path)?, path: path.to_owned(), _lock: lock };
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(socket)
    }

    pub async fn serve(
        self: Arc<Self>,
        responder: Arc<Responder>,
        supervisor: Supervisor,
    ) -> Result<Infallible> {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => {
                    let conversation = converse(stream, responder.clone(), supervisor.clone());
                    supervisor.spawn_handler(Task::Control, async {
                        if let Err(error) = conversation.await {
                            log::debug!("a command failed: {error:#}");
                        }
                    });
                }
                Err(error) => {
                    log::warn!("cannot accept a command: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // A socket that is left behind stops no one.
        let _ = fs::remove_file(&self.path);
    }
}

async fn converse(
    mut stream: UnixStream,
    responder: Arc<Responder>,
    supervisor: Supervisor,
) -> Result<()> {
    // The file's mode says the same, but only from a moment after it appears.
    let caller = stream.peer_cred()?.uid();
    ensure!(caller == 0 || caller == geteuid().as_raw(), "user {caller} is not root");
    let mut line = String::new();
    timeout(
        CLIENT_PATIENCE,
        BufReader::new((&mut stream).take(LONGEST_REQUEST)).read_line(&mut line),
    )
    .await??;
    let outcome = blocking(move || {
        let request = serde_json::from_str(&line).context(UNKNOWN)?;
        catch(|| responder.answer(request)).unwrap_or_else(|panic| {
            supervisor.report_failed_request(Task::Control, &panic);
            Err(panic.context("the agent met a bug, and may have done part of the command"))
        })
    });
    let reply = match outcome.await {
        Ok(report) => Reply::Done(report),
        Err(error) if error.is::<ConfigError>() => Reply::BadConfiguration(format!("{error:#}")),
        Err(error) => Reply::Failed(format!("{error:#}")),
    };
    Ok(timeout(CLIENT_PATIENCE, stream.write_all(&serde_json::to_vec(&reply)?)).await??)
}
