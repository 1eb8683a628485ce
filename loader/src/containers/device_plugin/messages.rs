//! The fields that we use of the kubelet's device plugin API, `v1beta1`. `()` is any empty message.

use prost::Message;

use crate::containers::Mount;

#[derive(Clone, Message)]
pub struct RegisterRequest {
    #[prost(string, tag = "1")]
    pub version: String,
    /// The name of our socket, beside the kubelet's.
    #[prost(string, tag = "2")]
    pub endpoint: String,
    #[prost(string, tag = "3")]
    pub resource_name: String,
}

#[derive(Clone, Message)]
pub struct ListAndWatchResponse {
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<Device>,
}

#[derive(Clone, Message)]
pub struct Device {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub health: String,
}

#[derive(Clone, Message)]
pub struct AllocateRequest {
    /// Which devices a container was given makes no difference.
    #[prost(message, repeated, tag = "1")]
    pub container_requests: Vec<()>,
}

#[derive(Clone, Message)]
pub struct AllocateResponse {
    #[prost(message, repeated, tag = "1")]
    pub container_responses: Vec<ContainerAllocateResponse>,
}

#[derive(Clone, Message)]
pub struct ContainerAllocateResponse {
    #[prost(message, repeated, tag = "2")]
    pub(in crate::containers) mounts: Vec<Mount>,
}
