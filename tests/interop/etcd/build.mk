.PHONY: etcd-mutex test-etcd test-all-etcd lint-etcd-go

lint:: lint-etcd-go
test:: test-etcd
test-all:: test-all-etcd

etcd-mutex:
	go build -C tests/interop/etcd/go -o $(CURDIR)/target/go/etcd-mutex .

test-etcd: etcd-mutex
	cargo test --locked -p lockspan-etcd-tests

# One at a time, since they measure the process.
test-all-etcd: etcd-mutex
	cargo test --locked --profile optimised -p lockspan-etcd-tests -- --ignored --test-threads=1 --nocapture

lint-etcd-go:
	! gofmt -l tests/interop/etcd/go | grep .
	go vet -C tests/interop/etcd/go .

fmt::
	gofmt -w tests/interop/etcd/go
