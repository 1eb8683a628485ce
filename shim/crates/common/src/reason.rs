//! Why a launch went to the driver or ran whole, a residency ended, or a collective stayed with NCCL.

/// Declares an enum whose variants each have a name for the report and a line for people.
macro_rules! reasons {
    ($(#[$doc:meta])* $type:ident { $($variant:ident = $name:literal: $meaning:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
        // It indexes a counter on the hot path.
        #[repr(usize)]
        pub enum $type {
            $(#[doc = $meaning] #[serde(rename = $name)] $variant,)*
        }

        impl $type {
            /// Every variant, at the index of its discriminant.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub const fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $meaning,)*
                }
            }
        }
    };
}

reasons! {
    /// Why a launch did not become a task.
    NativeReason {
        // The launch.
        Wide = "wide": "the launch has more threads than WARPSHIM_NARROW_THREADS, or than auto has found to pay",
        Invalid = "invalid": "the driver may refuse the launch, so it decides",
        LaunchAttributes = "launch-attributes": "a cooperative, cluster or dependent launch, or one with other attributes",
        SharedMemory = "shared-memory": "a block needs more shared memory than the master has",
        UnknownHandle = "unknown-handle": "the kernel, stream or context was made by a call that warpshim does not follow",

        // The moment.
        MasterOff = "master-off": "the master is switched off, or a profiler or debugger is present",
        Unsupported = "unsupported": "the device cannot host the master, or failed its self-test",
        Cold = "cold": "launches have not taken enough of the run's time to pay for compiling, or the kernel's first tasks are yet to be timed",
        Compiling = "compiling": "the master that holds the kernel is still being compiled or loaded",
        Measuring = "measuring": "auto is timing the program without the master, or waiting for its chance to",
        NoGain = "no-gain": "auto measured the program no faster with the master",
        ShortRun = "short-run": "auto measured no gain, with few tasks between the calls that ended residencies",
        LongKernel = "long-kernel": "the kernel runs long, or may, and the driver gives it more of the GPU",
        Capture = "capture": "a stream capture is open",
        Busy = "busy": "another thread is inside the driver, or the master's lanes are full",
        Crowded = "crowded": "unfinished work may be waiting for this launch, and could keep a master from starting",
        Faulted = "faulted": "the context has met an error",
        TooManyKernels = "too-many-kernels": "the master holds as many kernels as it can",

        // The kernel's code.
        NoPtx = "no-ptx": "the kernel's image carries no PTX",
        PtxMismatch = "ptx-mismatch": "the image's PTX is not the source of the code that this GPU runs",
        Unreadable = "unreadable": "the image or its PTX is damaged, or in a form that warpshim cannot read",
        DebugCode = "debug-code": "the kernel was built for a debugger",
        CompilerOptions = "compiler-options": "the kernel was built with an assembler option that the master cannot honour",
        TooLarge = "too-large": "the kernel or its image is past a limit, or too little memory is free to rewrite it",
        Parameters = "parameters": "the parameters do not fit a task, are aligned to more than 16 bytes, or their address escapes",
        Variable = "variable": "the kernel uses a variable that the master cannot reach",
        RuntimeCall = "runtime-call": "the kernel calls printf, assert, malloc, a device launch or another function outside its module",
        IndirectCall = "indirect-call": "the kernel calls through a pointer that it did not set itself, or lets a function's address out",
        Recursion = "recursion": "the kernel reaches a function that calls itself",
        Texture = "texture": "the kernel uses a surface, or reads textures in a program that has one over memory which can change meanwhile",
        TensorCore = "tensor-core": "the kernel uses matrix instructions",
        AsyncCopy = "async-copy": "the kernel uses asynchronous copies or their barriers",
        Cooperative = "cooperative": "the kernel works with its cluster, its whole grid or a dependent launch",
        NamedBarrier = "named-barrier": "the kernel has barriers of its own besides the block's",
        PartialMask = "partial-mask": "a shuffle or vote names no mask, as in code from before CUDA 9",
        WarpSynchronous = "warp-synchronous": "through volatile shared memory or the active mask, the kernel may see how the compiler arranged its branches",
        SpecialRegister = "special-register": "the kernel reads a register that differs on the master, such as its SM's number",
        Instruction = "instruction": "the kernel has an instruction or directive that is not known to be safe",
        MayWait = "may-wait": "a loop may be waiting for another thread, the host or the clock",
        Approximation = "approximation": "the compiler might work out an approximate instruction itself, and more exactly than the hardware",
        FloatsUnconfirmed = "floats-unconfirmed": "the compiler's choices in the kernel's float arithmetic could not be reproduced",
        CompileFailed = "compile-failed": "the driver's compiler refused the rewritten kernel",
    }
}

impl NativeReason {
    /// The change, where there is one, that removes this obstacle.
    pub const fn remedy(self) -> Option<&'static str> {
        Some(match self {
            Self::Wide => "if --narrow-threads is set, unset it, and auto measures what width pays",
            Self::SharedMemory => "use less shared memory in each block",
            Self::ShortRun => "move the calls that ended residencies out of the loop",
            Self::Capture => "nothing is needed, since a graph's launches are cheap already",
            Self::Texture => "make every texture object over a CUDA array",
            Self::NoPtx => {
                "build with -arch=sm_XX or -lineinfo, which keep the PTX, and without -rdc or -dlto; if CuPy, Numba or Warp cached the kernel before warpshim could see it compiled, empty their cache once"
            }
            Self::PtxMismatch => {
                "add -gencode arch=compute_XX,code=[sm_XX,compute_XX] for this GPU"
            }
            Self::DebugCode => "build without -G; -lineinfo is fine",
            Self::CompilerOptions => "build without that option",
            Self::RuntimeCall => "if the call is an assert, build with -DNDEBUG",
            Self::Approximation => "if a call is named, mark that function __forceinline__",
            Self::FloatsUnconfirmed => {
                "build with --fmad=false if fusing is the cause; that also changes the native results"
            }
            _ => return None,
        })
    }
}

reasons! {
    /// What ended a residency.
    SealReason {
        Launch = "launch": "a launch that went to the driver",
        OtherStream = "other-stream": "a narrow launch in another stream",
        LaneFull = "lane-full": "the lane had no room, and its master had not started or was slow to make any; or a task needed a larger master",
        Copy = "copy": "a copy or fill",
        Synchronize = "synchronize": "a wait or query that only the driver could answer",
        Event = "event": "an event was recorded, awaited or queried",
        Memory = "memory": "memory was allocated, freed, mapped or registered",
        Module = "module": "code was loaded, unloaded or configured",
        Graph = "graph": "a capture or graph call",
        Collective = "collective": "an NCCL call",
        OtherCall = "other-call": "any other driver call that is not known to be harmless",
        Turn = "turn": "the job's turn ended, or its work was marked to be measured",
        Trial = "trial": "auto ended one of the windows that it times",
        Idle = "closed-itself": "the master was idle or old, and closed itself",
        Exit = "exit": "the process ended",
    }
}

reasons! {
    /// Why a launch was not split among GPUs.
    WholeReason {
        // The launch.
        Small = "small": "the launch has too few threads, or covers too little memory, to gain",
        Invalid = "invalid": "the driver may refuse the launch, so it decides",
        LaunchAttributes = "launch-attributes": "a cooperative, cluster or dependent launch, or one with other attributes",
        UnknownHandle = "unknown-handle": "the kernel, stream or context was made by a call that warpshim does not follow",
        Unstriped = "unstriped": "the blocks do not work through a striped allocation",
        Local = "local": "all the memory that the blocks work through lies on the program's own GPU",
        Unreachable = "unreachable": "a parameter points to memory that peers cannot reach",
        Graph = "graph": "the graph has other nodes than kernels, copies, fills and host functions, or its updates could not be followed",

        // The moment.
        NoPeer = "no-peer": "no other GPU of the same architecture can take part",
        Watched = "watched": "a profiler or debugger is present, or calls may pass unseen",
        Capture = "capture": "a stream capture is open",
        Loading = "loading": "the context has not been idle, which loading the kernel's piece needs",
        Busy = "busy": "another thread is inside the driver, too much work is queued, or too many streams have split launches in flight",

        // The kernel's code.
        NoPtx = "no-ptx": "the kernel comes without PTX that is known to give its machine code",
        Atomic = "atomic": "the kernel has an atomic on global memory",
        Fence = "fence": "the kernel has a fence that reaches beyond its block",
        Volatile = "volatile": "the kernel has a volatile or ordered access to global memory",
        HiddenPointer = "hidden-pointer": "the kernel follows a pointer that is not among its parameters",
        Variable = "variable": "the kernel uses a module variable that a copy cannot stand in for",
        Call = "call": "the kernel calls printf, assert or another function outside its module, calls through a pointer, or recurses",
        Texture = "texture": "the kernel uses a texture or surface",
        Cooperative = "cooperative": "the kernel works with its cluster, its whole grid or a dependent launch",
        Instruction = "instruction": "the kernel has an instruction, register or parameter that is not known to be safe, or is too long",
        Floats = "floats": "the compiler's choices in the kernel's float arithmetic could not be reproduced",
        CompileFailed = "compile-failed": "the driver could not compile or load the kernel's piece",
    }
}

impl WholeReason {
    /// The change to the program, where there is one, that removes this obstacle.
    pub const fn remedy(self) -> Option<&'static str> {
        match self {
            Self::NoPtx => {
                Some("build with -arch=sm_XX for this GPU, and without -G, -rdc or -dlto")
            }
            Self::HiddenPointer => Some("pass the pointer as a parameter, or in a struct by value"),
            Self::Call => NativeReason::RuntimeCall.remedy(),
            Self::Floats => NativeReason::FloatsUnconfirmed.remedy(),
            _ => None,
        }
    }
}

/// For the obstacles that the two rewriters have in common.
impl From<NativeReason> for WholeReason {
    fn from(reason: NativeReason) -> Self {
        use NativeReason::*;
        match reason {
            NoPtx | PtxMismatch | Unreadable | DebugCode | CompilerOptions => Self::NoPtx,
            Variable => Self::Variable,
            RuntimeCall | IndirectCall | Recursion => Self::Call,
            Texture => Self::Texture,
            Cooperative => Self::Cooperative,
            Approximation | FloatsUnconfirmed => Self::Floats,
            CompileFailed => Self::CompileFailed,
            _ => Self::Instruction,
        }
    }
}

reasons! {
    /// Why long work went whole while a job of higher priority was on the GPU.
    UnslicedReason {
        // The launch.
        Unmeasured = "unmeasured": "it had not been timed beside the higher priority, and may have been short",
        Uneven = "uneven": "its last runs were short and long by turns, so no size of part would fit it",
        FewBlocks = "few-blocks": "the GPU runs all the kernel's blocks at once, and fewer would end no sooner",
        Invalid = "invalid": "the driver may refuse the launch, or has refused a part of it",
        LaunchAttributes = "launch-attributes": "a cooperative, cluster or dependent launch, or one with other attributes",
        UnknownHandle = "unknown-handle": "the kernel or graph was made by a call that warpshim does not follow, or in another context",

        // The moment.
        Loading = "loading": "the kernel is being compiled, or the context has not been idle, which loading it and cutting a graph need",
        Busy = "busy": "another thread is inside the driver, or work in flight may be waiting for a later call",

        // The graph.
        NoCut = "no-cut": "the graph has one node, or branches that never meet",
        GraphNodes = "graph-nodes": "the graph has more than kernels, copies, fills and host functions, or NCCL's kernels, or kernels may launch graphs or update its nodes",
        Updated = "updated": "following updates or cutting graphs has had its share of the time, or the graph is updated both as a whole and node by node",

        // The kernel's code.
        NoPtx = "no-ptx": "the kernel comes without PTX that is known to give its machine code",
        MayWait = "may-wait": "a loop of the kernel's may be waiting for another of its blocks",
        Call = "call": "the kernel calls printf, assert or another function outside its module, calls through a pointer, or recurses",
        Instruction = "instruction": "the kernel has an instruction, register, variable or parameter that is not known to be safe, or is too long",
        Floats = "floats": "the compiler's choices in the kernel's float arithmetic could not be reproduced",
        CompileFailed = "compile-failed": "the driver could not compile or load the rewritten kernel",
    }
}

impl UnslicedReason {
    /// The change to the program, where there is one, that removes this obstacle.
    pub const fn remedy(self) -> Option<&'static str> {
        match self {
            Self::FewBlocks => Some("launch more blocks that each do less"),
            Self::NoPtx => WholeReason::NoPtx.remedy(),
            Self::Call => WholeReason::Call.remedy(),
            Self::Floats => WholeReason::Floats.remedy(),
            _ => None,
        }
    }
}

impl From<NativeReason> for UnslicedReason {
    fn from(reason: NativeReason) -> Self {
        match reason.into() {
            _ if reason == NativeReason::MayWait => Self::MayWait,
            WholeReason::NoPtx => Self::NoPtx,
            WholeReason::Call => Self::Call,
            WholeReason::Floats => Self::Floats,
            WholeReason::CompileFailed => Self::CompileFailed,
            _ => Self::Instruction,
        }
    }
}

reasons! {
    /// Why a collective was left to NCCL while `WARPSHIM_COLLECTIVES` was on.
    ForwardReason {
        OtherCollective = "other-collective": "it is no Allgather, Allreduce or ReduceScatter",
        Algorithm = "algorithm": "the collective lacks the algorithm that was asked for",
        NoGain = "no-gain": "nothing measured 10% faster than NCCL's own at this size",
        NoPeerAccess = "no-peer-access": "`direct` needs 2 to 8 ranks that can write into each other's memory, and that NCCL's variables allow to",
        Operation = "operation": "the operation is one that the program made, or an average that `direct` does not take",
        DataType = "data-type": "it reduces 8-bit floats",
        Empty = "empty": "it has no elements",
        Invalid = "invalid": "NCCL may refuse the call, so it decides",
        OneRank = "one-rank": "the communicator has one rank",
        OldNccl = "old-nccl": "NCCL is older than 2.23, and may write into a peer's buffer that is not mapped for it",
        NewNccl = "new-nccl": "NCCL is newer than 2.30, the last whose order of calls is known",
        NonBlocking = "non-blocking": "it is non-blocking at some ranks only, or NCCL is older than 2.27, or `CUDA_DEVICE_MAX_CONNECTIONS` is below 8",
        Grown = "grown": "the communicator, or one that it was split from, was made by `ncclCommGrow`",
        Unprepared = "unprepared": "a rank could not load the kernels, allocate its memory or make a duplicate",
        Disagreement = "disagreement": "the ranks' settings, releases or plans differ",
        Ended = "ended": "the communicator was finalized, revoked or suspended, or its work was aborted",
    }
}
