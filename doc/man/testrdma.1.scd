testrdma(1)

# NAME

testrdma - generate, check and measure RDMA traffic on rdmapmd

# SYNOPSIS

*testrdma* [_EAL-OPTION_...] *--* *--pair*|*--server*|*--client* _HOST_ [_OPTION_...]

*testrdma* [_EAL-OPTION_... *--*] *--selftest* *--device* _DEVARGS_ [*--client* _HOST_] [*--report* _FILE_]

*testrdma* *--list* [*--json*]

# DESCRIPTION

A client sends on many connections into the server's one shared receive queue (SRQ), or accesses its memory. It
prints rates each second, and then a summary. Each end uses all its lcores, as far as the other end has as many. *--help* gives the defaults, and *--version* the version.

# ENDS

*--list*
	Show the cards and NICs, and what each needs before it can be used.

*--selftest*
	Try the device step by step: bring-up, loopback traffic of each service, SRQ events and teardown. With *--client*,
	repeat the traffic through a peer that runs *--server*. It takes no option of TRAFFIC or OUTPUT.

*--report* _FILE_
	Where *--selftest* writes what a bug report needs, by default _testrdma-selftest.txt_. The file says what it
	holds, and holds no payload.

*--pair*
	Run both ends, each on half of the lcores.

*--server*, *--client* _HOST_
	Run one end. The client chooses the traffic, and tells the server over TCP, with no authentication.

*--keep*
	The server goes on to serve more clients, one at a time, until a signal ends it.

*--device* _DEVARGS_
	The adapter. A pair takes one or two, or else makes two ring ports.

*--listen* _ADDRESS_, *--tcp-port* _PORT_
	Where the server waits for that connection.

*--patience* _SECONDS_
	How long to wait for a peer that is missing, stopped or cut off, and for the run to finish after a signal. A step
	of the selftest may take 8 times as long.

# TRAFFIC

The server takes only *--loss* and *--reorder* of these.

*--mode* *stream*|*pingpong*|*write*|*read*|*atomic*
	Send as fast as possible, send one message to and fro, or stream RDMA writes, reads or fetch-and-adds.

*--size* _BYTES_[:_BYTES_]
	The size of a message, such as 100, 4K or 2M. Two sizes give a sweep, which doubles from one to the other.

*--qps* _N_, *--depth* _N_
	The number of connections, by default one for each lcore, and the WRs that each has outstanding.

*--seconds* _N_, *--iterations* _N_
	The length of the run, as a time or as the messages of each connection. With both, the first to be reached ends it.

*--bidirectional*
	The server sends too.

*--cm*
	Connect RC QPs through the connection manager, as is always done on iWARP.

*--burst* _N_, *--srq-size* _N_, *--mempool*
	Messages posted at a time, the SRQ's size, and feeding it from a mempool. With *--verify* or *--mempool*,
	the default size shrinks so that the receives fit in 64 MiB.

*--xrc*, *--uc*, *--ud*
	Use that transport in place of RC.

*--timeout* _N_
	The ACK timeout, as 4.096 µs times 2 to the power of _N_.

*--verify*
	Check every byte, and each connection's order.

*--loss* _SHARE_
	Drop this share of arriving frames, from 0 to 1. It needs the software adapter on a port, as *--pcap* does.

*--reorder* _SHARE_
	Put this share of arriving frames behind 1 to 16 of those that follow. It needs a port too.

# OUTPUT

*--pcap* _FILE_
	Write every frame to _FILE_.

*--json*
	Print only the summary, or an error, as one JSON object.

*-i*, *--interactive*
	Give a prompt, where *help* lists the commands. They can also come from a file on standard input.

# EXIT STATUS

1 after any error, with one line that names the cause. A server also exits with 1 when its client fails or does not
finish. Otherwise 0, also when SIGINT or SIGTERM ends a run that is not a selftest early.

# EXAMPLE

```
testrdma -l 0-1 --no-pci --no-huge --no-shconf -m 1024 -- --pair --qps 64 --verify
```

# SEE ALSO

*rdmapmd-run*(1), and _testrdma.md_ in rdmapmd's manual for the JSON keys and the commands.
