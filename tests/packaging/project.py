"""A user's empty project, and the manual's first example in each language."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DIST = ROOT / "dist"
VERSION = re.findall(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[0]
EVERY_STORE = ("local", "redis", "zookeeper", "postgres", "etcd")
WITHOUT_ETCD = EVERY_STORE[:-1]
RUST_TOOLS = ("cargo", "rustc", "rustup")
# The tests use this Maven repository instead of modifying ~/.m2.
MAVEN_REPOSITORY = ROOT / "target/packaging/m2"
MVN = ("mvn", "-B", "-q", f"-Dmaven.repo.local={MAVEN_REPOSITORY}")


def get_blocks(page: str, language: str) -> list[str]:
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def create_path_without(link_directory: Path, hidden_programs: Sequence[str]) -> str:
    """Returns a PATH of symlinks to every program on the PATH except `hidden_programs`."""
    link_directory.mkdir()
    for directory in map(Path, os.get_exec_path()):
        for program in directory.glob("*"):
            link = link_directory / program.name
            if program.name not in hidden_programs and not link.is_symlink():
                link.symlink_to(program.absolute())
    return str(link_directory)


class Project:
    def __init__(self, directory: Path, path: str) -> None:
        self.directory = directory
        excluded_variables = re.compile(r"MAKE|MFLAGS|PROTOC|CARGO_TARGET_DIR|LOCKSPAN_")
        self.env = {
            name: value for name, value in os.environ.items() if not excluded_variables.match(name)
        }
        self.env["PATH"] = path

    def run_unchecked(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command, cwd=self.directory, env=self.env, text=True, capture_output=True, timeout=3600
        )

    def run(self, *command: str | Path) -> str:
        result = self.run_unchecked(*command)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def write(self, name: str, text: str) -> None:
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(text)

    def write_example(self, name: str, page: str, language: str, url: str = "") -> None:
        """`url` is an expression that reads LOCKSPAN_URL, for an example that names a store."""
        self.write(name, re.sub('"(memory|local)://"', url, get_blocks(page, language)[0]))

    def run_example(self, *command: str | Path, stores: Sequence[str] = EVERY_STORE) -> None:
        for store in stores:
            self.env["LOCKSPAN_URL"] = os.environ[f"LOCKSPAN_URL_{store.upper()}"]
            self.run(*command)
        # An invalid URL must fail, which proves that the example reads LOCKSPAN_URL.
        self.env["LOCKSPAN_URL"] = "nowhere://"
        result = self.run_unchecked(*command)
        assert result.returncode != 0
        assert "unknown scheme" in result.stderr

    def check_python_example(self, *install: str | Path) -> None:
        self.run("python3", "-m", "venv", "venv")
        self.run("venv/bin/pip", "install", "--no-cache-dir", *install)
        self.write_example(
            "app.py", "python.md", "python", '__import__("os").getenv("LOCKSPAN_URL")'
        )
        self.run_example("venv/bin/python", "app.py")

    def check_node_example(self, package: str | Path) -> None:
        self.write("package.json", "{}")
        self.run("npm", "install", package, "typescript@6", "@types/node@20")
        self.write_example("app.mts", "node.md", "ts", "process.env.LOCKSPAN_URL!")
        options = ("--strict", "--target", "es2022", "--module", "node16", "--types", "node")
        self.run("node_modules/.bin/tsc", *options, "app.mts")
        self.run_example("node", "app.mjs")

    def check_c_example(self, prefix: Path) -> None:
        self.env["PKG_CONFIG_PATH"] = str(prefix / "lib/pkgconfig")
        self.env["LD_LIBRARY_PATH"] = str(prefix / "lib")
        self.write_example("app.c", "c.md", "c")
        self.run("sh", "-c", "cc app.c $(pkg-config --cflags --libs lockspan) -o c-app")
        self.run_example("./c-app")

    def check_go_example(self, prefix: Path, stores: Sequence[str] = EVERY_STORE) -> None:
        """Follows go.md with the C library's tree at `prefix`."""
        self.env["PREFIX"] = str(prefix)
        self.env["GOPROXY"] = "off"
        self.write_example("app/main.go", "go.md", "go")
        self.run("sh", "-ec", f"cd app; go mod init app; {get_blocks('go.md', 'sh')[0]}")
        assert "lockspan" not in self.run("readelf", "--dynamic", "app/app")
        self.run_example("app/app", stores=stores)

    def check_cli_example(self, prefix: Path, stores: Sequence[str] = EVERY_STORE) -> None:
        self.env["PATH"] = f"{prefix / 'bin'}:{self.env['PATH']}"
        self.write(
            "app.sh", get_blocks("cli.md", "sh")[0].replace("export LOCKSPAN_URL=local://", "")
        )
        self.run_example("sh", "-e", "app.sh", stores=stores)

    def check_rust_example(self, dependency: str) -> None:
        self.write(
            "Cargo.toml",
            f"""package = {{ name = "app", edition = "2024" }}
            profile.dev.debug = false
            [dependencies]
            lockspan = {{ {dependency} }}
            tokio = {{ version = "1", features = ["macros", "rt"] }}""",
        )
        url = 'std::env::var("LOCKSPAN_URL").unwrap()'
        self.write_example("src/main.rs", "rust.md", "rust", url)
        self.run_example("cargo", "run", "--quiet", stores=WITHOUT_ETCD)

    def build_maven_project(self, artifacts: Sequence[str], *goals: str, extra: str = "") -> str:
        """Returns the class path of a project that depends on the io.lockspan `artifacts`."""
        dependencies = "".join(
            f"<dependency><groupId>io.lockspan</groupId><artifactId>{artifact}</artifactId>"
            f"<version>{VERSION}</version></dependency>"
            for artifact in artifacts
        )
        self.write(
            "pom.xml",
            "<project><modelVersion>4.0.0</modelVersion>"
            "<groupId>example</groupId><artifactId>app</artifactId><version>1</version>"
            f"<dependencies>{dependencies}</dependencies>{extra}</project>",
        )
        copy = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
        self.run(*MVN, copy, *goals)
        return "target/classes:target/dependency/*"

    def check_java_example(self, class_path: str) -> None:
        self.write_example("App.java", "java.md", "java", 'System.getenv("LOCKSPAN_URL")')
        self.run_example("java", "-cp", class_path, "App.java")
