apiVersion: v2
name: warpshim
description: Lets pods share GPUs under warpshim, by asking for the resource warpshim/shim
version: 0.3.0
appVersion: 0.3.0
