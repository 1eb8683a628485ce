//! Devices, and the driver itself.

use super::*;

const MAP_HOST: u32 = 8;

api! {
    fn cudaRuntimeGetVersion(version: Out<i32>) {
        version.set(VERSION)
    }

    fn cudaDriverGetVersion(version: Out<i32>) {
        version.set(fetch!(i32, cuDriverGetVersion()).unwrap_or(0))
    }

    fn cudaGetDriverEntryPointByVersion / cudaGetDriverEntryPointByVersion_ptsz [null](
        name: Text, function: Out<usize>, version: i32, flags: u64, outcome: Out<u32>,
    ) {
        let flags = if flags == 0 { null as u64 } else { flags };
        let (found, why) = crate::driver::resolve(name.get()?, version, flags)?;
        outcome.set_if_wanted(why);
        function.set(found)
    }

    fn cudaGetDriverEntryPoint / cudaGetDriverEntryPoint_ptsz [null](
        name: Text, function: Out<usize>, flags: u64, outcome: Out<u32>,
    ) {
        let flags = if flags == 0 { null as u64 } else { flags };
        cudaGetDriverEntryPointByVersion(name, function, VERSION, flags, outcome).result()
    }

    fn cudaGetDeviceCount(count: Out<i32>) {
        count.set(0)?;
        context::start()?;
        driver!(cuDeviceGetCount(count))
    }

    fn cudaGetDevice(device: Out<i32>) {
        device.set_with(context::device)
    }

    fn cudaSetDevice(device: i32) {
        context::select(device).map(drop)
    }

    fn cudaInitDevice(device: i32, device_flags: u32, flags_are_valid: u32) {
        context::primary(device)?;
        if flags_are_valid == 0 {
            Ok(())
        } else {
            driver!(cuDevicePrimaryCtxSetFlags(device, device_flags))
        }
    }

    fn cudaDeviceReset() {
        context::reset()
    }

    fn cudaDeviceSynchronize() {
        driver!(cuCtxSynchronize(context::current()?))
    }

    fn cudaSetDeviceFlags(flags: u32) {
        driver!(cuDevicePrimaryCtxSetFlags(context::device()?, flags & !MAP_HOST))
    }

    fn cudaGetDeviceFlags(flags: Out<u32>) {
        context::current()?;
        flags.set(fetch!(u32, cuCtxGetFlags())? | MAP_HOST)
    }

    fn cudaDeviceEnablePeerAccess(peer: i32, flags: u32) {
        context::current()?;
        driver!(cuCtxEnablePeerAccess(context::primary(peer)?, flags))
    }

    fn cudaDeviceDisablePeerAccess(peer: i32) {
        context::current()?;
        driver!(cuCtxDisablePeerAccess(context::primary(peer)?))
    }
}

forward! { context::start;
    fn cudaDeviceGetAttribute(value: Opaque, attribute: u32, device: i32) = cuDeviceGetAttribute;
    fn cudaDeviceGetPCIBusId(text: Opaque, capacity: i32, device: i32) = cuDeviceGetPCIBusId;
    fn cudaDeviceGetByPCIBusId(device: Opaque, text: Opaque) = cuDeviceGetByPCIBusId;
    fn cudaDeviceCanAccessPeer(can: Opaque, device: i32, peer: i32) = cuDeviceCanAccessPeer;
    fn cudaDeviceGetP2PAttribute(
        value: Opaque, attribute: u32, device: i32, peer: i32,
    ) = cuDeviceGetP2PAttribute;
}

forward! { context::current;
    fn cudaDeviceGetLimit(value: Opaque, limit: u32) = cuCtxGetLimit;
    fn cudaDeviceSetLimit(limit: u32, value: usize) = cuCtxSetLimit;
    fn cudaDeviceGetCacheConfig(preference: Opaque) = cuCtxGetCacheConfig;
    fn cudaDeviceSetCacheConfig(preference: u32) = cuCtxSetCacheConfig;
    fn cudaDeviceGetStreamPriorityRange(
        least: Opaque, greatest: Opaque,
    ) = cuCtxGetStreamPriorityRange;
    fn cudaProfilerStart() = cuProfilerStart;
    fn cudaProfilerStop() = cuProfilerStop;
}
