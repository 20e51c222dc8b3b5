# The fault runner and the soak. docs/faults.md lists their variables.

.PHONY: faults soak test-faults test-all-faults

test:: test-faults
test-all:: test-all-faults

FAULT_DRIVERS = $(subst $(comma), ,$(if $(filter file,$(origin DRIVERS)),rust java python node,$(DRIVERS)))
FAULT_PROFILE = $(if $(RELEASE),optimised,debug)
FAULT_OPTIONS = --drivers '$(FAULT_DRIVERS)' $(if $(SEED),--seed $(SEED)) \
	$(if $(SETUPS),--setups '$(SETUPS)') $(if $(FAULTS),--faults $(FAULTS)) \
	$(if $(GRANTS),--grants $(GRANTS)) $(if $(DURATION),--duration '$(DURATION)') \
	$(if $(ONLY),--only '$(ONLY)') $(if $(FILLS_DISK),--full-disk)
# The disk that is filled is a tmpfs, in a mount namespace of the runner's own.
FILLS_DISK = $(if $(ONLY),$(findstring FullDisk,$(ONLY)),$(filter-out no,$(or $(FULL_DISK),yes)))
# The namespace's only user is not root, since PostgreSQL does not run as root.
WITH_MOUNT_PRIVILEGE := unshare --map-user=65534 --map-group=65534 --keep-caps --mount

faults:
	$(MAKE) --no-print-directory cli $(FAULT_DRIVERS:%=driver-%)
	cargo build --locked $(if $(RELEASE),--profile optimised) -p lockspan-faults -p lockspan-driver
	RUST_PROFILE=$(FAULT_PROFILE) $(if $(FILLS_DISK),$(WITH_MOUNT_PRIVILEGE)) \
		target/$(FAULT_PROFILE)/lockspan-faults $(FAULT_OPTIONS)

soak: driver-java driver-python driver-node
	cargo run --locked -p lockspan-faults --bin soak -- '$(or $(DURATION),20m)'

test-faults: cli driver-rust
	cargo test --locked -p lockspan-faults --lib --test slice

test-all-faults: cli driver-rust driver-released
	LOCKSPAN_SEEDS=0..3000 cargo test --locked -p lockspan -p lockspan-bridge --features lockspan/fuzzing --lib no_seed
	cargo test --locked -p lockspan-faults --test mutants -- --test-threads 4
	cargo test --locked -p lockspan-faults --test redis -- --test-threads 3
	$(MAKE) faults RELEASE=1 DRIVERS=rust FAULTS=4 GRANTS=0 ONLY=FrozenFollower,SilentAddress \
		SETUPS=zookeeper-ensemble,etcd-cluster,redis,postgres
	$(MAKE) faults RELEASE=1 DRIVERS=rust FAULTS=6 GRANTS=0 ONLY=SlowLink,ThinLink,Overload \
		SETUPS=redis,zookeeper,etcd SEED=1
	cargo test --locked -p lockspan-faults --test recovery -- --test-threads 3 --nocapture --skip crowd
	cargo test --locked -p lockspan-faults --test recovery -- --test-threads 1 --nocapture crowd
