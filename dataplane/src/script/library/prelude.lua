-- Makes the sandbox. Scripts see only the tables that are built here.
local natives, guard, bound_insert, null, version = ...
local base = natives.base
local error, getmetatable, next, pcall, rawget = error, getmetatable, next, pcall, rawget
local select, setmetatable, tostring, type = select, setmetatable, tostring, type
local collectgarbage, concat, xpcall = collectgarbage, table.concat, xpcall

local function merge(into, from)
  for key, value in next, from do into[key] = value end
  return into
end

-- A read-only table is an empty stand-in, whose metatable leads to its contents.
local READ_ONLY = "Attempt to modify a readonly table"
local metatables = setmetatable({}, { __mode = "k" })

local function refuse() error(READ_ONLY, 2) end

local function freeze(contents, shown_metatable)
  local metatable = { __index = contents, __newindex = refuse, __metatable = shown_metatable or false }
  local frozen = setmetatable({}, metatable)
  metatables[frozen] = metatable
  return frozen
end

local EMPTY = freeze({})

local function writable(value)
  if metatables[value] then error(READ_ONLY, 0) end
  return value
end

local function readable(value)
  return metatables[value] and merge({}, metatables[value].__index) or value
end

local strict = {
  __index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
  end,
}

local function text_of(ok, ...)
  if not ok then
    local failure = ...
    if type(failure) == "table" and type(rawget(failure, "err")) == "string" then
      return false, rawget(failure, "err")
    end
  end
  return ok, ...
end

local globals = {
  _VERSION = _VERSION, assert = assert, error = error, gcinfo = gcinfo,
  getmetatable = getmetatable, ipairs = ipairs, rawequal = rawequal, select = select,
  tonumber = tonumber, tostring = tostring, type = type,
  loadstring = base.loadstring, unpack = base.unpack,
  next = guard(next, readable), pairs = guard(pairs, readable), rawget = guard(rawget, readable),
  rawset = guard(rawset, writable), setmetatable = guard(setmetatable, writable),
}

function globals.pcall(...) return text_of(pcall(...)) end

-- Lua calls a handler with hooks off when a hook has failed, so nothing could end it then.
function globals.xpcall(body, handler)
  return xpcall(body, function(failure)
    if base.goes_on() then return (handler(failure)) end
  end)
end

function globals.load(reader, name)
  local pieces = {}
  for piece in reader do
    if piece == "" then break end
    pieces[#pieces + 1] = piece
  end
  return base.loadstring(concat(pieces), name or "=(load)")
end

-- The collector's settings would outlast the script.
function globals.collectgarbage(option, size)
  if option == "stop" or option == "setpause" or option == "setstepmul" then return 0 end
  return collectgarbage(option, size)
end

-- Each coroutine counts its own instructions, so short ones would never be interrupted.
for _, name in next, { "create", "wrap" } do
  local make = coroutine[name]
  coroutine[name] = function(body) return base.goes_on() and make(body) end
end

local find_next = natives.patterns.find_next
natives.patterns.find_next = nil
merge(string, natives.patterns)
string.rep = base.rep

function string.gmatch(subject, pattern)
  local from = find_next(subject, pattern)
  local function captures(resume, ...)
    from = resume or from
    return ...
  end
  return function() return captures(find_next(subject, pattern, from)) end
end

string.gfind = string.gmatch
table.insert = guard(bound_insert(table.insert), writable)
math.random, math.randomseed = base.random, base.randomseed
getmetatable("").__metatable = freeze({ __index = freeze(string) })

local cjson = merge(natives.cjson, { null = null, _NAME = "cjson", _VERSION = "2.1.0" })
function cjson.new() return globals.cjson end

local major, minor, patch = version:match("(%d+)%.(%d+)%.(%d+)")
local constants = {
  LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3, SERVER_NAME = "redis",
  REDIS_VERSION = version, REDIS_VERSION_NUM = major * 65536 + minor * 256 + patch,
}
local server = merge(merge(natives.server, constants), {
  REPL_NONE = 0, REPL_AOF = 1, REPL_SLAVE = 2, REPL_REPLICA = 2, REPL_ALL = 3,
  replicate_commands = function() return true end,
  breakpoint = function() return false end,
  debug = function() end,
})

for name, library in next, {
  bit = natives.bit, cjson = cjson, cmsgpack = natives.cmsgpack, coroutine = coroutine,
  math = math, os = { clock = base.clock }, server = server, string = string,
  struct = natives.struct, table = table,
} do
  globals[name] = freeze(library)
end
globals.redis = globals.server

-- Functions have globals of their own, as they get no KEYS and ARGV.
local function_globals = setmetatable(merge({}, globals), strict)
function_globals._G = freeze(function_globals, EMPTY)
globals._G = freeze(setmetatable(globals, strict), EMPTY)

local FLAGS = {
  ["no-writes"] = true, ["allow-oom"] = true, ["allow-stale"] = true, ["no-cluster"] = true,
  ["allow-cross-slot-keys"] = true,
}
local TYPES = {
  function_name = "string", description = "string", callback = "function", flags = "table",
}

local function fail(text) error(text, 0) end

local function registration(...)
  local count, first, second = select("#", ...), ...
  if count == 2 then
    if type(first) ~= "string" and type(first) ~= "number" then
      fail("first argument to server.register_function must be a string")
    elseif type(second) ~= "function" then
      fail("second argument to server.register_function must be a function")
    end
    return { function_name = tostring(first), callback = second, flags = "" }
  elseif count ~= 1 then
    fail("wrong number of arguments to server.register_function")
  elseif type(first) ~= "table" then
    fail("calling server.register_function with a single argument is only applicable to Lua "
      .. "table (representing named arguments).")
  end
  local entry = { flags = "" }
  for name, value in next, first do
    if not TYPES[name] then
      fail("unknown argument given to server.register_function")
    elseif type(value) ~= TYPES[name] then
      fail(name == "flags"
        and "flags argument to server.register_function must be a table representing function flags"
        or name .. " argument given to server.register_function must be a " .. TYPES[name])
    elseif name == "flags" then
      for _, flag in next, value do
        if not FLAGS[flag] then fail("unknown flag given") end
        entry.flags = entry.flags .. flag .. ","
      end
    else
      entry[name] = value
    end
  end
  if not entry.function_name then
    fail("server.register_function must get a function name argument")
  elseif not entry.callback then
    fail("server.register_function must get a callback argument")
  end
  return entry
end

-- Runs a library's code, and lists the functions that it registers. Until it has run it can
-- reach nothing that differs between cores, since each core runs it for itself.
local setfenv = setfenv
local function load_library(chunk)
  local entries = {}
  local api = merge({ log = server.log, setresp = server.setresp }, constants)
  function api.register_function(...)
    if not entries then fail("server.register_function can only be called on FUNCTION LOAD command") end
    entries[#entries + 1] = registration(...)
  end
  local frozen = freeze(setmetatable(api, strict))
  local environment = freeze(setmetatable({ redis = frozen, server = frozen }, strict), EMPTY)
  setfenv(chunk, environment)()
  metatables[environment].__index = function_globals
  local registered = entries
  entries = nil
  return registered
end

-- Lua makes these messages where nothing catches an error, so it would end the process if it
-- were refused the memory. It needs none for a string that exists.
local messages = { "C stack overflow", "cannot resume non-suspended coroutine", "error in error handling" }

return { globals = globals, environment = globals._G, load_library = load_library, messages = messages }
