//! `warpshim device-plugin`: gives the mounts to each Kubernetes container that asks for our resource.
//!
//! A pod's annotations cannot ask for a CDI device, since the kubelet passes none of them on to where
//! containerd and CRI-O look. A plugin that answers with plain mounts needs nothing of the runtime.

mod messages;
mod policy;

use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use http::uri::PathAndQuery;
use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::body::Body;
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::{RESOURCE, mounts};
use crate::monitor::DirectoryOption;
use crate::terminal::complain;
use messages::{
    AllocateRequest, AllocateResponse, ContainerAllocateResponse, Device, ListAndWatchResponse,
    RegisterRequest,
};

/// The kubelet uses this path whatever its root directory is.
const SOCKETS: &str = "/var/lib/kubelet/device-plugins";
const KUBELET_SOCKET: &str = "kubelet.sock";
const OWN_SOCKET: &str = "warpshim.sock";
/// Each container takes one. It is far more than a node runs, so that it never decides where a pod goes.
const DEVICES: usize = 1000;
/// Between looks at our socket and at the policy, and between attempts to register.
const PAUSE: Duration = Duration::from_secs(1);
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct PluginArguments {
    /// Keep the node's policy the same as this file
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    policy: Option<PathBuf>,

    #[command(flatten)]
    place: DirectoryOption,
}

#[derive(Clone)]
struct Plugin {
    allocation: ContainerAllocateResponse,
    /// Takes a message when the kubelet stops watching the devices.
    hang_up: mpsc::Sender<()>,
}

/// Lives as long as the kubelet watches.
struct Watch(mpsc::Sender<()>);

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.0.try_send(());
    }
}

pub fn serve(arguments: PluginArguments) -> Result<()> {
    let meeting = arguments.place.directory()?;
    let allocation = ContainerAllocateResponse { mounts: mounts(&meeting)?.into() };
    if let Some(source) = arguments.policy {
        // Before any container can start.
        policy::copy(&source, &meeting)?;
        thread::spawn(move || {
            loop {
                thread::sleep(PAUSE);
                let _ = policy::copy(&source, &meeting).inspect_err(complain);
            }
        });
    }
    loop {
        // Dropping it closes the connections of the last registration.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(serve_one_kubelet(allocation.clone()))?;
        drop(runtime);
        thread::sleep(PAUSE);
    }
}

/// Ends when we must register again: a kubelet that starts knows no plugin, and deletes their sockets.
async fn serve_one_kubelet(allocation: ContainerAllocateResponse) -> Result<()> {
    let socket = Path::new(SOCKETS).join(OWN_SOCKET);
    let _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket).with_context(|| {
        format!("cannot listen in {SOCKETS}; run this as root, on a Kubernetes node")
    })?;
    let inode = || fs::metadata(&socket).ok().map(|it| it.ino());
    let (ours, (hang_up, mut hung_up)) = (inode(), mpsc::channel(1));
    let plugin = Plugin { allocation, hang_up };
    let service = service_fn(move |request| plugin.clone().answer(request));
    tokio::spawn(Server::builder().serve_with_incoming(service, UnixListenerStream::new(listener)));

    if let Err(cause) = register().await {
        complain(&cause.context("the kubelet has not accepted the plugin; trying again"));
        return Ok(());
    }
    eprintln!("Containers on this node can ask for {RESOURCE}.");
    while tokio::time::timeout(PAUSE, hung_up.recv()).await.is_err()
        && inode().is_some_and(|it| Some(it) == ours)
    {}
    Ok(())
}

async fn register() -> Result<()> {
    let kubelet = Endpoint::from_shared(format!("unix://{SOCKETS}/{KUBELET_SOCKET}"))?;
    let mut client =
        tonic::client::Grpc::new(kubelet.timeout(REGISTRATION_TIMEOUT).connect().await?);
    let request = RegisterRequest {
        version: "v1beta1".into(),
        endpoint: OWN_SOCKET.into(),
        resource_name: RESOURCE.into(),
    };
    let method = PathAndQuery::from_static("/v1beta1.Registration/Register");
    client.ready().await?;
    client.unary::<_, (), _>(Request::new(request), method, ProstCodec::default()).await?;
    Ok(())
}

impl Plugin {
    async fn answer(
        self,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Infallible> {
        Ok(match request.uri().path().strip_prefix("/v1beta1.DevicePlugin/") {
            // With no option set, the kubelet calls none but these three.
            Some("GetDevicePluginOptions") => unary(request, |()| ()).await,
            Some("Allocate") => unary(request, |asked| self.allocate(&asked)).await,
            Some("ListAndWatch") => self.list_and_watch(request).await,
            _ => Status::unimplemented("no such method").into_http(),
        })
    }

    fn allocate(&self, request: &AllocateRequest) -> AllocateResponse {
        let containers = request.container_requests.len();
        AllocateResponse { container_responses: vec![self.allocation.clone(); containers] }
    }

    /// The list never changes, and the kubelet takes the stream's end for the plugin's.
    async fn list_and_watch(&self, request: http::Request<Body>) -> http::Response<Body> {
        let method = service_fn(|_: Request<()>| {
            let device = |id: usize| Device { id: id.to_string(), health: "Healthy".into() };
            let list = ListAndWatchResponse { devices: (0..DEVICES).map(device).collect() };
            let watch = Watch(self.hang_up.clone());
            let lists = tokio_stream::once(list).chain(tokio_stream::pending()).map(move |list| {
                let _owned_by_the_stream = &watch;
                Ok(list)
            });
            std::future::ready(Ok(Response::new(lists)))
        });
        tonic::server::Grpc::new(ProstCodec::default()).server_streaming(method, request).await
    }
}

async fn unary<Asked, Answer>(
    request: http::Request<Body>,
    answer: impl Fn(Asked) -> Answer,
) -> http::Response<Body>
where
    Asked: prost::Message + Default + 'static,
    Answer: prost::Message + 'static,
{
    let method = service_fn(|request: Request<Asked>| {
        std::future::ready(Ok(Response::new(answer(request.into_inner()))))
    });
    tonic::server::Grpc::new(ProstCodec::default()).unary(method, request).await
}
