// Loads the library named by the argument, as a plug-in would.
#include <dlfcn.h>
#include <lockspan.h>

#include "check.h"

static const char *path;

static void dlclose_leaves_the_code_of_running_threads(void) {
    lockspan_status (*connect)(const char *, lockspan_client **, lockspan_error **);
    lockspan_client *client;
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    *(void **)&connect = dlsym(library, "lockspan_connect");
    OK(connect(getenv("LOCKSPAN_URL"), &client, NULL));
    CHECK(dlclose(library) == 0);
    CHECK(dlopen(path, RTLD_NOW | RTLD_NOLOAD));
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    path = arguments[1];
    RUN(dlclose_leaves_the_code_of_running_threads);
}
