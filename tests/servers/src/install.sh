#!/bin/sh
# Usage: install.sh SOFTWARE DIRECTORY
# Fills DIRECTORY/bin (DIRECTORY/lib for libraries). Needs no root and changes nothing elsewhere.
# UNPACK_DEBIAN is the text of tools/unpack-debian.
set -eu
umask 022
software=$1
directory=$2
mkdir -p "$directory/bin"
cd "$directory"

from_path() {
    for program in "$@"; do command -v "$program" || return 1; done
    for program in "$@"; do ln -sf "$(command -v "$program")" bin/; done
}

from_debian() {
    # shellcheck disable=SC2086
    sh -c "$UNPACK_DEBIAN" sh root $1 || return 1
    shift
    for program in "$@"; do
        program_path=usr/bin/$program
        [ -e "root/$program_path" ] || program_path=usr/sbin/$program
        write_wrapper "$program" "\$root/$program_path"
    done
}

write_wrapper() {
    cat >"bin/$1" <<WRAPPER
#!/bin/sh
root=\$(dirname "\$0")/../root
LD_LIBRARY_PATH=\$root/usr/lib/$(uname -m)-linux-gnu:\$root/usr/lib exec "$2" "\$@"
WRAPPER
    chmod +x "bin/$1"
}

# Debian keeps PostgreSQL's programs off the PATH. Each may be installed already, or unpacked.
link_debian_postgres() {
    for program in "$@"; do
        found=
        for path in /usr/lib/postgresql/*/bin/"$program" "$directory"/root/usr/lib/postgresql/*/bin/"$program"; do
            [ ! -x "$path" ] || found=$path
        done
        [ -n "$found" ] || return 1
        write_wrapper "$program" "$found"
    done
}

from_conda_forge() {
    package=$1
    shift
    micromamba create -q -y -r "$directory/mamba" -p "$directory/conda" -c conda-forge "$package"
    for program in "$@"; do ln -sf "$directory/conda/bin/$program" bin/; done
}

dependency() {
    echo "<dependency><groupId>$1</groupId><artifactId>$2</artifactId><version>$3</version></dependency>"
}

case $software in
zookeeper | zookeeper-oldest)
    version=3.9.6
    [ "$software" = zookeeper ] || version=3.6.0
    cat >pom.xml <<POM
<project>
<modelVersion>4.0.0</modelVersion>
<groupId>io.lockspan</groupId><artifactId>test-server</artifactId><version>0</version>
<dependencies>
$(dependency org.apache.zookeeper zookeeper "$version")
$(dependency io.dropwizard.metrics metrics-core 4.1.12.1)
$(dependency org.xerial.snappy snappy-java 1.1.10.5)
$(dependency commons-cli commons-cli 1.5.0)
$(dependency org.slf4j slf4j-api 2.0.13)
$(dependency org.slf4j slf4j-simple 2.0.13)
</dependencies>
</project>
POM
    MAVEN_OPTS="${MAVEN_OPTS:-} -XX:+UseSerialGC -XX:TieredStopAtLevel=1" mvn -B -q \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies \
        -DoutputDirectory=lib -DexcludeGroupIds=ch.qos.logback -DexcludeArtifactIds=slf4j-log4j12,log4j
    ;;
redis)
    set -- redis-server redis-cli
    from_path "$@" || from_debian "redis-server redis-tools" "$@" || from_conda_forge redis-server "$@"
    ;;
redis-oldest)
    from_conda_forge redis-server=6.2.5 redis-server redis-cli
    ;;
redis-newest)
    from_conda_forge redis-server redis-server redis-cli
    ;;
valkey)
    set -- valkey-server valkey-cli
    from_path "$@" || from_conda_forge valkey-server "$@"
    ;;
serial-nss-wrapper)
    mkdir lib
    library=usr/lib/$(uname -m)-linux-gnu/libnss_wrapper.so
    cp "/$library" lib/ || { from_debian libnss-wrapper && cp "root/$library" lib/; }
    # nss_wrapper corrupts the heap if two threads resolve a name at once.
    cc -shared -fPIC -pthread -o lib/libserial_lookups.so -x c - -ldl <<'END'
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <pthread.h>

int getaddrinfo(const char *node, const char *service, const struct addrinfo *hints,
                struct addrinfo **result) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    __typeof__(getaddrinfo) *delegate = dlsym(RTLD_NEXT, "getaddrinfo");
    pthread_mutex_lock(&mutex);
    int status = delegate(node, service, hints, result);
    pthread_mutex_unlock(&mutex);
    return status;
}
END
    ;;
haproxy)
    from_path haproxy || from_debian haproxy haproxy
    ;;
postgres)
    set -- postgres initdb psql pg_basebackup pgbench
    link_debian_postgres "$@" || { from_debian postgresql && link_debian_postgres "$@"; } ||
        from_conda_forge postgresql "$@"
    ;;
postgres-oldest)
    from_conda_forge postgresql=9.5.3 postgres initdb psql pg_basebackup pgbench
    ;;
postgres-newest)
    from_conda_forge postgresql postgres initdb psql pg_basebackup pgbench
    ;;
pgbouncer)
    from_path pgbouncer || from_debian pgbouncer pgbouncer
    ;;
etcd)
    set -- etcd etcdctl
    from_path "$@" || from_debian "etcd-server etcd-client" "$@" || from_conda_forge etcd "$@"
    ;;
esac
