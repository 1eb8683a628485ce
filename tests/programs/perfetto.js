// Opens a trace in Perfetto's trace processor, and prints the one text that a query gives.
//
// usage: node perfetto.js ENGINE_DIRECTORY TRACE SQL
"use strict";
const fs = require("fs");
const vm = require("vm");

const [engine, trace, sql] = process.argv.slice(2);
// From Perfetto's trace_processor.proto.
const [APPEND_TRACE_DATA, FINALIZE_TRACE_DATA, QUERY_STREAMING] = [1, 2, 3];
const [APPEND_TRACE_DATA_FIELD, QUERY_ARGS_FIELD] = [101, 103];

const varint = (number) => (number < 128 ? [number] : [(number & 127) | 128, ...varint(number >>> 7)]);
const field = (number, bytes) => Buffer.concat([Buffer.from([...varint((number << 3) | 2), ...varint(bytes.length)]), bytes]);
const request = (method, argument = Buffer.of()) => field(1, Buffer.concat([Buffer.of(2 << 3, method), argument]));

// The engine is made to be a web worker.
const worker = {
    console, performance, crypto, setTimeout, TextDecoder, Uint8Array,
    location: { href: "" },
    WorkerGlobalScope: class {},
    XMLHttpRequest: class {
        open(_, name) { this.response = fs.readFileSync(`${engine}/${name}`); }
        send() {}
    },
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(`${engine}/engine_bundle.js`, "utf8"), worker);

setImmediate(() => {
    const replies = [];
    const port = { postMessage: (bytes) => replies.push(bytes) };
    worker.onmessage({ data: port });
    port.onmessage({ data: request(APPEND_TRACE_DATA, field(APPEND_TRACE_DATA_FIELD, fs.readFileSync(trace))) });
    port.onmessage({ data: request(FINALIZE_TRACE_DATA) });
    const query = Buffer.from(`SELECT char(1, 2, 3) || (${sql}) AS answer`);
    port.onmessage({ data: request(QUERY_STREAMING, field(QUERY_ARGS_FIELD, field(1, query))) });
    const reply = Buffer.concat(replies).toString();
    const answer = reply.match(/\x01\x02\x03([^\0]*)\0/);
    if (!answer) throw new Error(reply);
    console.log(answer[1]);
});
