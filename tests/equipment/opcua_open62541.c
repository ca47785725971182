/* An OPC UA server on open62541.
 *
 * Settings: FIRST, the counter's first value. QUEUE, the longest queue that it grants. HISTORY, how many
 * values that keeps. CERT, KEY and TRUST, files in DER, with which it takes only the user "bsfg" with
 * the password "secret". SHIFT puts another namespace first. NODES adds so many under "Many".
 * Commands: `text WORD`, `huge` and `latin` set the node Text. `delete` and `add N` act on the node Spare. */

#include <open62541/plugin/accesscontrol_default.h>
#include <open62541/plugin/historydata/history_data_backend_memory.h>
#include <open62541/plugin/historydata/history_data_gathering_default.h>
#include <open62541/plugin/historydata/history_database_default.h>
#include <open62541/plugin/log_stdout.h>
#include <open62541/server.h>
#include <open62541/server_config_default.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

static UA_Server *server;
static UA_UInt16 space;
static UA_UInt32 counter, many;

static long setting(const char *name, long usual) {
    return getenv(name) ? atol(getenv(name)) : usual;
}

static UA_ByteString contents(const char *variable) {
    UA_ByteString bytes = {0, malloc(8192)};
    FILE *file = fopen(getenv(variable), "rb");
    bytes.length = fread(bytes.data, 1, 8192, file);
    fclose(file);
    return bytes;
}

static UA_NodeId named(char *name) {
    return UA_NODEID_STRING(space, name);
}

static UA_NodeId add_folder(UA_NodeId parent, char *name) {
    UA_Server_addObjectNode(server, named(name), parent, UA_NODEID_NUMERIC(0, UA_NS0ID_ORGANIZES),
                            UA_QUALIFIEDNAME(space, name), UA_NODEID_NUMERIC(0, UA_NS0ID_FOLDERTYPE),
                            UA_ObjectAttributes_default, NULL, NULL);
    return named(name);
}

static UA_DateTime set(UA_NodeId node, void *value, int type) {
    UA_DataValue data = {.hasValue = true, .hasSourceTimestamp = true, .sourceTimestamp = UA_DateTime_now()};
    UA_Variant_setScalar(&data.value, value, &UA_TYPES[type]);
    UA_Server_writeDataValue(server, node, data);
    return data.sourceTimestamp;
}

static void add_variable(UA_NodeId parent, UA_NodeId node, char *name, UA_UInt32 value, bool has_history) {
    UA_VariableAttributes attributes = UA_VariableAttributes_default;
    attributes.historizing = has_history;
    attributes.accessLevel = UA_ACCESSLEVELMASK_READ | (has_history ? UA_ACCESSLEVELMASK_HISTORYREAD : 0);
    UA_Server_addVariableNode(server, node, parent, UA_NODEID_NUMERIC(0, UA_NS0ID_HASCOMPONENT),
                              UA_QUALIFIEDNAME(space, name), UA_NODEID_NUMERIC(0, UA_NS0ID_BASEDATAVARIABLETYPE),
                              attributes, NULL, NULL);
    set(node, &value, UA_TYPES_UINT32);
}

static void count(void) {
    counter++;
    UA_DateTime time = set(named("Counter"), &counter, UA_TYPES_UINT32);
    for (UA_UInt32 index = 1; index <= many; index++)
        set(UA_NODEID_NUMERIC(space, index), &counter, UA_TYPES_UINT32);
    printf("%u %lld\n", counter, (long long)((time - UA_DATETIME_UNIX_EPOCH) / UA_DATETIME_MSEC));
}

static void secure(UA_ServerConfig *config) {
    UA_ByteString cert = contents("CERT"), key = contents("KEY"), trusted = contents("TRUST");
    UA_UsernamePasswordLogin login = {UA_STRING("bsfg"), UA_STRING("secret")};
    UA_ServerConfig_setDefaultWithSecurityPolicies(config, 0, &cert, &key, &trusted, 1, NULL, 0, NULL, 0);
    UA_AccessControl_default(config, false, NULL, 1, &login);
    /* So that a drill sees its keys renewed. */
    config->maxSecurityTokenLifetime = 15000;
}

static void add_nodes(UA_ServerConfig *config) {
    if (getenv("SHIFT")) {
        space = UA_Server_addNamespace(server, "urn:other");
        add_variable(UA_NODEID_NUMERIC(0, UA_NS0ID_OBJECTSFOLDER), named("Counter"), "Decoy", 999999, false);
    }
    space = UA_Server_addNamespace(server, "urn:plant");
    long history = setting("HISTORY", 0);
    if (history) {
        UA_HistoryDataGathering gathering = UA_HistoryDataGathering_Default(1);
        UA_HistorizingNodeIdSettings settings = {
            .historizingBackend = UA_HistoryDataBackend_Memory(1, history),
            .maxHistoryDataResponseSize = 100,
            .historizingUpdateStrategy = UA_HISTORIZINGUPDATESTRATEGY_VALUESET,
        };
        UA_NodeId node = named("Counter");
        config->historyDatabase = UA_HistoryDatabase_default(gathering);
        gathering.registerNodeId(server, gathering.context, &node, settings);
    }
    UA_NodeId objects = UA_NODEID_NUMERIC(0, UA_NS0ID_OBJECTSFOLDER);
    UA_NodeId filler = add_folder(add_folder(objects, "Line 1"), "Filler"), folder = add_folder(objects, "Many");
    add_variable(filler, named("Counter"), "Counter", counter, history > 0);
    add_variable(filler, named("Spare"), "Spare", 0, false);
    add_variable(filler, named("Text"), "Text", 0, false);
    for (UA_UInt32 index = 1; index <= many; index++) {
        char name[16];
        snprintf(name, sizeof name, "N%u", index);
        add_variable(folder, UA_NODEID_NUMERIC(space, index), name, counter, false);
    }
}

static void obey(const char *line, long *interval_ms) {
    static UA_Byte huge[300000];
    char word[32];
    long number;
    if (sscanf(line, "count %ld", &number) == 1) {
        while (number--) count();
    } else if (sscanf(line, "add %ld", &number) == 1) {
        add_variable(named("Filler"), named("Spare"), "Spare", number, false);
    } else if (sscanf(line, "text %31s", word) == 1) {
        UA_String text = UA_STRING(word);
        set(named("Text"), &text, UA_TYPES_STRING);
    } else if (!strcmp(line, "delete\n")) {
        UA_Server_deleteNode(server, named("Spare"), true);
    } else if (!strcmp(line, "huge\n")) {
        set(named("Text"), &(UA_String){sizeof huge, memset(huge, 'x', sizeof huge)}, UA_TYPES_STRING);
    } else if (!strcmp(line, "latin\n")) {
        UA_String text = UA_STRING("20 \xb0");
        set(named("Text"), &text, UA_TYPES_STRING);
    } else if (sscanf(line, "run %ld", interval_ms) != 1) {
        abort();
    }
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    setvbuf(stdin, NULL, _IONBF, 0);
    counter = setting("FIRST", 1) - 1;
    many = setting("NODES", 0);

    char url[64], line[64];
    UA_ServerConfig config = {.logging = UA_Log_Stdout_new(UA_LOGLEVEL_FATAL)};
    getenv("CERT") ? secure(&config) : (void)UA_ServerConfig_setMinimal(&config, 0, NULL);
    snprintf(url, sizeof url, "opc.tcp://%s:%s", argv[1], argv[2]);
    config.serverUrls[0] = UA_STRING_ALLOC(url);
    config.serverUrlsSize = 1;
    config.tcpReuseAddr = true;
    config.queueSizeLimits.max = setting("QUEUE", config.queueSizeLimits.max);
    server = UA_Server_newWithConfig(&config);
    add_nodes(UA_Server_getConfig(server));
    if (UA_Server_run_startup(server) != UA_STATUSCODE_GOOD) return 1;
    puts("ok");

    long interval_ms = 0;
    UA_DateTime due = 0;
    for (;;) {
        UA_Server_run_iterate(server, false);
        UA_DateTime now = UA_DateTime_nowMonotonic();
        if (interval_ms && now >= due) {
            count();
            due = (now - due < interval_ms * UA_DATETIME_MSEC ? due : now) + interval_ms * UA_DATETIME_MSEC;
        }
        if (poll(&(struct pollfd){0, POLLIN, 0}, 1, 2) > 0) {
            if (!fgets(line, sizeof line, stdin)) return 0;
            obey(line, &interval_ms);
            puts("ok");
        }
    }
}
