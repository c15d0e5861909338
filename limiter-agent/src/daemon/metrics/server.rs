//! The HTTP server. A client can hold one connection for a few seconds, and nothing else.

use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::CONTENT_TYPE,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use limiter_policy::{Place, text::Printable};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::render::render;
use crate::daemon::{
    monitor::Monitor,
    supervisor::{Supervisor, Task},
};
use crate::host::{disk, fallback::or_without};

const CONNECTION_LIFETIME: Duration = Duration::from_secs(5);
const LARGEST_REQUEST: usize = 16 * 1024;

/// Beyond this the oldest is closed, so that idle clients cannot keep a scraper out.
const MOST_CONNECTIONS: usize = 128;

pub async fn bind(place: &Place<SocketAddr>) -> Result<Option<TcpListener>> {
    let listener = TcpListener::bind(place.at).await.map_err(|error| {
        anyhow!("cannot listen on {} ({error}); choose another address with --metrics, or use --metrics off", place.at)
    });
    or_without(place, "metrics", listener)
}

pub async fn serve(
    listener: Arc<TcpListener>,
    monitor: Monitor,
    supervisor: Supervisor,
) -> Result<Infallible> {
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                connections.retain(|connection| !connection.is_finished());
                if connections.len() == MOST_CONNECTIONS {
                    connections.pop_front().inspect(|oldest| oldest.abort());
                }
                let conversation = converse(stream, monitor.clone());
                connections.push_back(supervisor.spawn_handler(Task::Metrics, conversation));
            }
            Err(error) => {
                log::warn!("cannot accept a metrics connection: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn converse(stream: TcpStream, monitor: Monitor) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&request, &monitor))));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(LARGEST_REQUEST)
        .serve_connection(TokioIo::new(stream), service);
    if let Ok(Err(error)) = timeout(CONNECTION_LIFETIME, connection).await {
        log::debug!("a metrics connection failed: {error}");
    }
}

/// A stalled disk is no failure: limiting goes on, and a restart would not help.
fn health(monitor: &Monitor) -> (StatusCode, String) {
    let stall =
        disk::stalled_for().map(|waited| disk::stall_in_words(waited) + "\n").unwrap_or_default();
    match monitor.interfaces().iter().find(|interface| !interface.attached) {
        Some(lost) => {
            let why = lost.overtaken.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            let name = Printable(&lost.name);
            (StatusCode::SERVICE_UNAVAILABLE, format!("{name} is not protected{why}\n{stall}"))
        }
        None => (StatusCode::OK, format!("ok\n{stall}")),
    }
}

fn answer(request: &Request<Incoming>, monitor: &Monitor) -> Response<Full<Bytes>> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => match render(monitor) {
            Ok(metrics) => (StatusCode::OK, metrics),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
        },
        (&Method::GET | &Method::HEAD, "/healthz") => health(monitor),
        (_, "/metrics" | "/healthz") => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
        _ => (StatusCode::NOT_FOUND, "try /metrics or /healthz\n".into()),
    };
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
        .body(body.into())
        .expect("the status and header are valid")
}
