package org.apportion.spark;

import java.lang.reflect.AccessibleObject;
import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.SparkContext;
import org.apache.spark.rpc.netty.Dispatcher;
import org.apache.spark.rpc.netty.NettyRpcEnv;

/**
 * Reaches into Scala and Spark in ways that work on Scala 2.12 and 2.13 alike.
 *
 * <p>{@code Seq} is a different class in each, so any method that takes or returns one is called by name.
 */
final class Internals {
  private Internals() {}

  static Object call(Object target, String name, Object... arguments) {
    return invoke(target.getClass().getMethods(), target, name, arguments);
  }

  static Object callPrivate(Object target, Class<?> owner, String name, Object... arguments) {
    Method[] methods = owner.getDeclaredMethods();
    AccessibleObject.setAccessible(methods, true);
    return invoke(methods, target, name, arguments);
  }

  private static Object invoke(Method[] methods, Object target, String name, Object... arguments) {
    for (Method method : methods) {
      if (method.getName().equals(name) && method.getParameterCount() == arguments.length) {
        try {
          return method.invoke(target, arguments);
        } catch (InvocationTargetException e) {
          throw new IllegalStateException(e.getCause());
        } catch (IllegalAccessException e) {
          throw unsupported(target, name, e);
        }
      }
    }
    throw unsupported(target, name, null);
  }

  /** For a class with one constructor. */
  static Object create(Class<?> type, Object... arguments) {
    try {
      return type.getConstructors()[0].newInstance(arguments);
    } catch (ReflectiveOperationException e) {
      throw unsupported(type, type.getSimpleName(), e);
    }
  }

  /** The driver's RPC endpoint of this class, or null. */
  static Object endpoint(SparkContext sc, String className) {
    Object dispatcher = get(sc.env().rpcEnv(), NettyRpcEnv.class, "dispatcher");
    Set<?> endpoints = ((Map<?, ?>) get(dispatcher, Dispatcher.class, "endpointRefs")).keySet();
    return endpoints.stream().filter(each -> each.getClass().getName().equals(className)).findAny().orElse(null);
  }

  static Object get(Object target, Class<?> owner, String name) {
    try {
      return field(owner, name).get(target);
    } catch (ReflectiveOperationException e) {
      throw unsupported(target, name, e);
    }
  }

  static void set(Object target, Class<?> owner, String name, Object value) {
    try {
      field(owner, name).set(target, value);
    } catch (ReflectiveOperationException e) {
      throw unsupported(target, name, e);
    }
  }

  /** Scala puts its class's name in front of a private field that an inner class uses. */
  private static Field field(Class<?> owner, String name) throws NoSuchFieldException {
    Field field;
    try {
      field = owner.getDeclaredField(name);
    } catch (NoSuchFieldException e) {
      // An object's class has a $ at its end already.
      field = owner.getDeclaredField(owner.getName().replace('.', '$').replaceAll("\\$$", "") + "$$" + name);
    }
    field.setAccessible(true);
    return field;
  }

  private static RuntimeException unsupported(Object target, String name, Exception cause) {
    String version = org.apache.spark.package$.MODULE$.SPARK_VERSION();
    String member = target.getClass().getName() + "." + name;
    return new IllegalStateException("Apportion cannot use " + member + " in Spark " + version, cause);
  }

  /** Copies any Scala collection. */
  @SuppressWarnings("unchecked")
  static <T> List<T> list(Object collection) {
    List<T> copy = new ArrayList<>();
    scala.collection.Iterator<T> items = ((scala.collection.Iterable<T>) collection).iterator();
    while (items.hasNext()) {
      copy.add(items.next());
    }
    return copy;
  }

  /** Calls a method that returns a {@code Seq}. */
  static <T> List<T> list(Object target, String method) {
    return list(call(target, method));
  }

  @SuppressWarnings("unchecked")
  static <T> scala.collection.immutable.List<T> seq(List<T> items) {
    Object empty = scala.collection.immutable.Nil$.MODULE$;
    scala.collection.immutable.List<T> seq = (scala.collection.immutable.List<T>) empty;
    for (int at = items.size() - 1; at >= 0; at--) {
      seq = new scala.collection.immutable.$colon$colon<>(items.get(at), seq);
    }
    return seq;
  }

  /** An immutable Scala map. Maps among its values are converted too. */
  static Object map(Map<?, ?> entries) {
    Object map = scala.collection.immutable.Map$.MODULE$.empty();
    for (Map.Entry<?, ?> entry : entries.entrySet()) {
      Object value = entry.getValue();
      map = call(map, "updated", entry.getKey(), value instanceof Map ? map((Map<?, ?>) value) : value);
    }
    return map;
  }

  /** An executor's id as the protocol has it, or -1 for "driver" and "fallback". */
  static int executorNumber(String id) {
    return !id.isEmpty() && Character.isDigit(id.charAt(0)) ? Integer.parseInt(id) : -1;
  }
}
