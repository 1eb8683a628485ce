//! Devices.

use softgpu_machine::{GPU_NAME, link_rank, parse_pci_bus, pci_bus};

use super::*;
use crate::device::SM;

fn are_peers(device: i32, peer: i32) -> Result<bool> {
    let driver = driver()?;
    Ok(settings().are_peers(driver.device(device)?, driver.device(peer)?))
}

fn describe<T>(device: i32, describe: impl FnOnce(&crate::device::Device) -> T) -> Result<T> {
    let driver = driver()?;
    Ok(describe(&driver.devices[driver.device(device)?]))
}

fn capacity(bytes: i32) -> Result<usize> {
    bytes.try_into().map_err(|_| Status::INVALID_VALUE)
}

api! {
    fn cuDeviceGetCount(count: Out<i32>) {
        count.set(driver()?.devices.len() as i32)
    }

    fn cuDeviceGet(device: Out<i32>, ordinal: i32) {
        device.set(driver()?.device(ordinal)? as i32)
    }

    fn cuDeviceGetName(name: Out<u8>, bytes: i32, device: i32) {
        let suffix = if settings().machine.mig { " MIG 1g.10gb" } else { "" };
        name.set_text(&describe(device, |_| format!("{GPU_NAME}{suffix}"))?, capacity(bytes)?).map(drop)
    }

    fn cuDeviceGetUuid | cuDeviceGetUuid_v2(out: Out<[u8; 16]>, device: i32) {
        out.set(describe(device, |device| settings().machine.uuid(device.gpu))?)
    }

    fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) {
        bytes.set(describe(device, |device| device.heap.tenancy().usage.capacity)?)
    }

    fn cuDeviceGetAttribute(value: Out<i32>, attribute: u32, device: i32) {
        value.set(describe(device, |device| device.attribute(attribute))??)
    }

    fn cuDeviceComputeCapability(major: Out<u32>, minor: Out<u32>, device: i32) {
        driver()?.device(device)?;
        major.set(SM / 10)?;
        minor.set(SM % 10)
    }

    fn cuDeviceGetPCIBusId(address: Out<u8>, bytes: i32, device: i32) {
        let text = describe(device, |device| format!("0000:{:02X}:00.0", pci_bus(device.gpu)))?;
        address.set_text(&text, capacity(bytes)?).map(drop)
    }

    fn cuDeviceGetByPCIBusId(device: Out<i32>, address: Text) {
        let driver = driver()?;
        let bus = parse_pci_bus(&address.get()?.to_string_lossy());
        let found = driver.devices.iter().position(|device| Some(pci_bus(device.gpu)) == bus);
        device.set(found.ok_or(Status::INVALID_DEVICE)? as i32)
    }

    fn cuDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) {
        can.set(are_peers(device, peer)?.into())
    }

    fn cuDeviceGetP2PAttribute(value: Out<i32>, attribute: u32, device: i32, peer: i32) {
        const PERFORMANCE_RANK: u32 = 1;
        const ACCESS: u32 = 2;
        const NATIVE_ATOMICS: u32 = 3;
        let peers = are_peers(device, peer)?;
        match attribute {
            _ if device == peer => Err(Status::INVALID_DEVICE),
            ACCESS | NATIVE_ATOMICS => value.set(peers.into()),
            PERFORMANCE_RANK => {
                let [gpu, other] = [device, peer].map(|at| settings().gpu_of(at as usize));
                value.set(link_rank(gpu, other) as i32)
            }
            4 | 5 => value.set(0),
            _ => Err(Status::INVALID_VALUE),
        }
    }
}
